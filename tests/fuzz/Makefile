# From the top of the checkout:
#   make -C tests/fuzz -j2                 build/fuzz/sanitized/{decoder,handshake,messages,live}
#   make -C tests/fuzz -j2 MODE=coverage   the same for llvm-cov, to replay a corpus
CC = clang
MODE = sanitized
OUT = ../../build/fuzz/$(MODE)

sanitized_FLAGS = -O1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
coverage_FLAGS = -O1 -fprofile-instr-generate -fcoverage-mapping
FLAGS = -gline-tables-only $($(MODE)_FLAGS)
# The moves supply the magic numbers themselves, so tracing comparisons would only cost time.
GUIDE = -fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp
LIBRARY_FLAGS = -Dmalloc=fallible_malloc -Dcalloc=fallible_calloc

include ../sources.mk

LIBRARY = $(call objects,$(PROTOCOL))
RIG = $(addprefix $(OUT)/tests/,input.o rig.o network.o calls.o forge.o)
LIVE = $(addprefix $(OUT)/,handshake messages live)

all: $(OUT)/decoder $(LIVE)

$(OUT)/decoder $(LIVE): $(OUT)/%: $(OUT)/tests/%.o $(OUT)/tests/allocation.o $(LIBRARY)
	$(CC) $(FLAGS) -fsanitize=fuzzer $^ -lm -o $@

$(LIVE): $(RIG)

$(OUT)/util/crc32% $(OUT)/engine/inspect.o: GUIDE =
