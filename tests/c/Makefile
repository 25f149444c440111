# From the top of the checkout:
#   make -C tests/c -j2             build/c/sanitized/{seeds,units}, under ASan and UBSan
#   make -C tests/c -j2 MODE=fast   build/c/fast/{seeds,units}, for long runs
MODE = sanitized
OUT = ../../build/c/$(MODE)
CSRC = ../../csrc

sanitized_FLAGS = -O1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
fast_FLAGS = -O2
FLAGS = -std=gnu11 -g1 -Wall -Wextra -Wshadow -Werror -pthread -I$(CSRC) $($(MODE)_FLAGS) $(CFLAGS)

SOURCES = $(wildcard $(CSRC)/core/*.c $(CSRC)/message/*.c $(CSRC)/engine/*.c $(CSRC)/sim/*.c)
LIBRARY = $(SOURCES:$(CSRC)/%.c=$(OUT)/%.o)

all: $(OUT)/seeds $(OUT)/units

$(OUT)/seeds: $(addprefix $(OUT)/tests/,seeds.o jobs.o plan.o weather.o target.o) $(LIBRARY)
	$(CC) $(FLAGS) $^ -lm -o $@

$(OUT)/units: $(addprefix $(OUT)/tests/,units.o target.o) $(LIBRARY)
	$(CC) $(FLAGS) $^ -lm -o $@

$(OUT)/tests/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) $(FLAGS) -MMD -MP -c $< -o $@

$(OUT)/%.o: $(CSRC)/%.c Makefile
	@mkdir -p $(@D)
	$(CC) $(FLAGS) -MMD -MP -c $< -o $@

-include $(wildcard $(OUT)/*/*.d)

.PHONY: all
