# From the top of the checkout:
#   make -C tests/fuzz -j2                 build/fuzz/sanitized/{decoder,handshake,messages,live,interfaces}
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
RIG = $(addprefix $(OUT)/tests/,input.o rig.o network.o calls.o forge.o forge_setup.o keys.o) $(OUT)/os/crypto.o
LIVE = $(addprefix $(OUT)/,handshake messages live)

all: $(OUT)/decoder $(LIVE) $(OUT)/interfaces

$(OUT)/decoder $(LIVE): $(OUT)/%: $(OUT)/tests/%.o $(OUT)/tests/allocation.o $(LIBRARY)
	$(CC) $(FLAGS) -fsanitize=fuzzer $^ -lm -ldl -o $@

$(LIVE): $(RIG)

$(OUT)/interfaces: $(addprefix $(OUT)/,tests/interfaces.o tests/input.o tests/allocation.o os/links.o \
		os/links_ioctl.o os/netlink.o os/udp.o os/guard.o runtime/selection.o runtime/text.o runtime/error.o)
	$(CC) $(FLAGS) -fsanitize=fuzzer -Wl,--wrap=mrc_netlink_open,--wrap=mrc_netlink_ask $^ -lm -o $@

$(OUT)/util/crc32% $(OUT)/crypto/aegis% $(OUT)/engine/inspect.o: GUIDE =
# The ciphers have tests of their own under the sanitizers, which would slow every run here.
$(OUT)/crypto/aegis%: FLAGS = -O1
$(OUT)/runtime/%: CFLAGS += -DMRC_VERSION='"0"'
