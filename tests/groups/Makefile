# From the top of the checkout:
#   make -C tests/groups -j2               build/groups/address/seeds, with csrc/coll under ASan and UBSan
#   make -C tests/groups -j2 MODE=thread   build/groups/thread/threads, with it under TSan
MODE = address
OUT = ../../build/groups/$(MODE)

address_SANITIZE = -fsanitize=address,undefined -fno-sanitize-recover=all
address_CC = cc
address_PROGRAM = seeds
thread_SANITIZE = -fsanitize=thread
thread_CC = clang
thread_PROGRAM = threads
CC = $($(MODE)_CC)
FLAGS = -g1 -pthread
LIBRARY_FLAGS = -DMRC_VERSION='"test"'

include ../sources.mk

all: $(OUT)/$($(MODE)_PROGRAM)

$(OUT)/coll/%.o $(OUT)/tests/%.o: CFLAGS = $($(MODE)_SANITIZE)

$(OUT)/seeds: $(OUT)/tests/seeds.o $(call objects,$(PROTOCOL) sim coll coll/sim)
	$(CC) $(FLAGS) $(address_SANITIZE) $^ -lm -o $@

# The transport is the installed library, whose locks TSan sees.
$(OUT)/threads: $(OUT)/tests/threads.o $(call objects,coll coll/api)
	$(CC) $(FLAGS) $(thread_SANITIZE) $^ -L$(LIBRARY) -Wl,-rpath,$(LIBRARY) -lmrc-transport -lm -o $@

LIBRARY = $(abspath ../../mrc/lib)

-include $(wildcard $(OUT)/coll/*/*.d)
