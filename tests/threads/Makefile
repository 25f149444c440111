# From the top of the checkout:
#   make -C tests/threads -j2                build/threads/thread/{spinner,errnos}, under TSan
#   make -C tests/threads -j2 MODE=address   build/threads/address/{spinner,errnos}, under ASan and UBSan
CC = clang
MODE = thread
OUT = ../../build/threads/$(MODE)
CSRC = ../../csrc

thread_FLAGS = -O1 -fsanitize=thread
address_FLAGS = -O0 -fsanitize=address,undefined -fno-sanitize-recover=all
FLAGS = -std=gnu11 -D_GNU_SOURCE -gline-tables-only -Wall -Wextra -Wshadow -Werror -pthread -I$(CSRC) -I.. \
	$($(MODE)_FLAGS) $(CFLAGS)

SOURCES = $(wildcard $(CSRC)/core/*.c $(CSRC)/message/*.c $(CSRC)/engine/*.c $(CSRC)/io/*.c)
LIBRARY = $(SOURCES:$(CSRC)/%.c=$(OUT)/%.o)
PROGRAMS = $(OUT)/spinner $(OUT)/errnos

all: $(PROGRAMS)

$(PROGRAMS): $(OUT)/%: $(OUT)/tests/%.o $(OUT)/tests/loopback.o $(LIBRARY)
	$(CC) $(FLAGS) $^ $(WRAP) -lm -o $@

$(OUT)/errnos: WRAP = -Wl,--wrap=sendmsg,--wrap=sendmmsg

$(OUT)/tests/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) $(FLAGS) -MMD -MP -c $< -o $@

$(OUT)/%.o: $(CSRC)/%.c Makefile
	@mkdir -p $(@D)
	$(CC) $(FLAGS) -MMD -MP -c $< -o $@

-include $(wildcard $(OUT)/*/*.d)

.PHONY: all
