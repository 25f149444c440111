# From the top of the checkout:
#   make -C tests/c -j2             build/c/sanitized/{seeds,units}, under ASan and UBSan
#   make -C tests/c -j2 MODE=fast   build/c/fast/{seeds,units}, for long runs
MODE = sanitized
OUT = ../../build/c/$(MODE)

sanitized_FLAGS = -O1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
fast_FLAGS = -O2
FLAGS = -g1 -pthread $($(MODE)_FLAGS)

include ../sources.mk

LIBRARY = $(call objects,$(PROTOCOL) sim)

all: $(OUT)/seeds $(OUT)/units

$(OUT)/seeds: $(addprefix $(OUT)/tests/,seeds.o jobs.o plan.o weather.o target.o) $(LIBRARY)
	$(CC) $(FLAGS) $^ -lm -o $@

$(OUT)/units: $(addprefix $(OUT)/tests/,units.o target.o) $(LIBRARY)
	$(CC) $(FLAGS) $^ -lm -o $@
