# From the top of the checkout:
#   make -C tests/fuzz -j2                 build/fuzz/sanitized/{decoder,handshake,messages,live}
#   make -C tests/fuzz -j2 MODE=coverage   the same for llvm-cov, to replay a corpus
CC = clang
MODE = sanitized
OUT = ../../build/fuzz/$(MODE)
CSRC = ../../csrc

sanitized_FLAGS = -O1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
coverage_FLAGS = -O1 -fprofile-instr-generate -fcoverage-mapping
FLAGS = -std=gnu11 -gline-tables-only -Wall -Wextra -Wshadow -Werror -I$(CSRC) $($(MODE)_FLAGS) $(CFLAGS)
# The moves supply the magic numbers themselves, so tracing comparisons would only cost time.
GUIDE = -fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp

SOURCES = $(wildcard $(CSRC)/core/*.c $(CSRC)/message/*.c $(CSRC)/engine/*.c)
LIBRARY = $(SOURCES:$(CSRC)/%.c=$(OUT)/%.o)
RIG = $(addprefix $(OUT)/tests/,input.o rig.o network.o calls.o forge.o)
LIVE = $(addprefix $(OUT)/,handshake messages live)

all: $(OUT)/decoder $(LIVE)

$(OUT)/decoder $(LIVE): $(OUT)/%: $(OUT)/tests/%.o $(OUT)/tests/allocation.o $(LIBRARY)
	$(CC) $(FLAGS) -fsanitize=fuzzer $^ -lm -o $@

$(LIVE): $(RIG)

$(OUT)/core/crc32% $(OUT)/engine/inspect.o: GUIDE =

$(OUT)/tests/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) $(FLAGS) $(GUIDE) -MMD -MP -c $< -o $@

$(OUT)/%.o: $(CSRC)/%.c Makefile
	@mkdir -p $(@D)
	$(CC) $(FLAGS) $(GUIDE) -Dmalloc=fallible_malloc -Dcalloc=fallible_calloc -MMD -MP -c $< -o $@

-include $(wildcard $(OUT)/*/*.d)

.PHONY: all
