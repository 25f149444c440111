# Shared by the C test programs. The including Makefile sets OUT and FLAGS, and then lists its programs.
CSRC = ../../csrc
PROTOCOL = util crypto wire cc path qp ops engine
COMPILE = $(CC) -std=gnu11 -D_GNU_SOURCE -Wall -Wextra -Wshadow -Werror -I$(CSRC) -I$(CSRC)/include -I.. \
	$(FLAGS) $(CFLAGS) $(GUIDE) -MMD -MP

objects = $(patsubst $(CSRC)/%.c,$(OUT)/%.o,$(wildcard $(1:%=$(CSRC)/%/*.c)))

.DEFAULT_GOAL = all
.PHONY: all

$(OUT)/tests/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(COMPILE) -c $< -o $@

$(OUT)/%.o: $(CSRC)/%.c Makefile
	@mkdir -p $(@D)
	$(COMPILE) $(LIBRARY_FLAGS) -c $< -o $@

-include $(wildcard $(OUT)/*/*.d)
