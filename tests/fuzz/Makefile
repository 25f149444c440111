# From the top of the checkout:
#   make -C tests/fuzz -j2                 the fuzzers, in build/fuzz/sanitized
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
LIVE = $(addprefix $(OUT)/,handshake messages live ring)

all: $(OUT)/decoder $(LIVE) $(addprefix $(OUT)/,interfaces text groups fabric)

$(OUT)/decoder $(LIVE): $(OUT)/%: $(OUT)/tests/%.o $(OUT)/tests/allocation.o $(LIBRARY)
	$(CC) $(FLAGS) -fsanitize=fuzzer $^ -lm -ldl -o $@

$(LIVE): $(RIG)

$(OUT)/interfaces: $(addprefix $(OUT)/,tests/interfaces.o tests/input.o tests/allocation.o os/links.o \
		os/links_ioctl.o os/netlink.o os/udp.o os/guard.o runtime/selection.o runtime/text.o runtime/error.o)
	$(CC) $(FLAGS) -fsanitize=fuzzer -Wl,--wrap=mrc_netlink_open,--wrap=mrc_netlink_ask $^ -lm -o $@

# These link only what they reach, so that the rest needs no doubles.
PARTIAL = $(CC) $(FLAGS) -fsanitize=fuzzer -Wl,--gc-sections $^ -lm -ldl -o $@
ALONE = $(addprefix $(OUT)/tests/,input.o allocation.o)

$(OUT)/text: $(OUT)/tests/text.o $(ALONE) $(LIBRARY) $(addprefix $(OUT)/,os/crypto.o os/udp.o os/guard.o \
		plugins/nccl/handle.o plugins/environment.o $(patsubst %,runtime/%.o,address commands environment \
		error json_read json_write options secret text units))
	$(PARTIAL) -Wl,--wrap=getaddrinfo,--wrap=freeaddrinfo,--wrap=if_nametoindex

$(OUT)/groups: $(OUT)/tests/groups.o $(ALONE) $(call objects,coll)
	$(PARTIAL)

UNREACHED = cq_fd deregister endpoint_accept_fd last_error readv register sendv strerror wait withdraw writev
$(OUT)/fabric: $(OUT)/tests/fabric.o $(ALONE) $(call objects,plugins/fabric) $(OUT)/plugins/environment.o
	$(PARTIAL) -Wl,--wrap=job_endpoint_open,--wrap=complain $(UNREACHED:%=-Wl,--defsym=mrc_%=unreached) -lfabric

$(OUT)/plugins/environment.o: CFLAGS += -ffunction-sections
$(OUT)/plugins/%: CFLAGS += -Wno-missing-field-initializers
# Optimising the arithmetic of every type would take longer than the run.
$(OUT)/coll/% $(OUT)/plugins/% $(patsubst %,$(OUT)/tests/%.o,text groups fabric ring): CFLAGS += -O0
$(OUT)/plugins/environment.o $(OUT)/coll/kernels.o $(OUT)/coll/minifloat.o: GUIDE =
$(OUT)/util/crc32% $(OUT)/crypto/aegis% $(OUT)/engine/inspect.o: GUIDE =
# The ciphers have tests of their own under the sanitizers, which would slow every run here.
$(OUT)/crypto/aegis%: FLAGS = -O1
$(OUT)/runtime/%: CFLAGS += -DMRC_VERSION='"0"'

-include $(wildcard $(OUT)/plugins/*/*.d)
