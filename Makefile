PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST_FLAGS ?=

C_FILES := $(shell find csrc mrc/lab tests benchmarks examples -name '*.[ch]')
LIBRARY_SOURCES := $(filter csrc/%.c,$(C_FILES))
BUILD_INPUTS := pyproject.toml setup.py mrc/_transport/build.py $(filter csrc/%,$(C_FILES))
PYTHON_INCLUDE := $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))')
C_FLAGS := -std=gnu11 -D_GNU_SOURCE -Icsrc -Icsrc/include -isystem $(PYTHON_INCLUDE) -DMRC_VERSION='\"0\"'

.PHONY: demo test lint benchmarks wheels clean

demo: $(VENV)/.built
	$(BIN)/mrc-perf demo

test: $(VENV)/.extras-test
	$(BIN)/python -m pytest $(PYTEST_FLAGS)

# Needs clang-format and clang-tidy, and torch for its types.
lint: $(VENV)/.extras-test,lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	@clang-format --dry-run --Werror $(C_FILES)
	@printf '%s\n' $(LIBRARY_SOURCES) | xargs -P 2 -n 4 sh -c \
		'for file; do $(CC) $(C_FLAGS) -O2 -Wall -Wextra -Wshadow -Werror -c $$file -o /dev/null || exit; done; \
		clang-tidy --quiet "$$@" -- $(C_FLAGS)' sh

benchmarks: $(VENV)/.extras-test
	$(BIN)/python -m benchmarks

wheels: $(VENV)/.extras-test
	PYTHON=$(abspath $(BIN))/python .ci/wheels $(ARCHITECTURES)

clean:
	rm -rf $(VENV) build dist *.egg-info mrc/lib mrc/include mrc/_transport/*.so mrc/_tools/sim/*.so

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.built: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(VENV)/.extras-%: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@ $(VENV)/.built $(VENV)/.extras-test
