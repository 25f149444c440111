# From the top of the checkout:
#   make -C tests/threads -j2                build/threads/thread/{spinner,errnos}, under TSan
#   make -C tests/threads -j2 MODE=address   build/threads/address/{spinner,errnos}, under ASan and UBSan
CC = clang
MODE = thread
OUT = ../../build/threads/$(MODE)

thread_FLAGS = -O1 -fsanitize=thread
address_FLAGS = -O0 -fsanitize=address,undefined -fno-sanitize-recover=all
FLAGS = -gline-tables-only -pthread $($(MODE)_FLAGS)

LIBRARY_FLAGS = -DMRC_VERSION='"test"'

include ../sources.mk

LIBRARY = $(call objects,$(PROTOCOL) os runtime)
PROGRAMS = $(OUT)/spinner $(OUT)/errnos

all: $(PROGRAMS)

$(PROGRAMS): $(OUT)/%: $(OUT)/tests/%.o $(OUT)/tests/loopback.o $(LIBRARY)
	$(CC) $(FLAGS) $^ $(WRAP) -lm -ldl -o $@

$(OUT)/errnos: WRAP = -Wl,--wrap=sendmsg,--wrap=sendmmsg
