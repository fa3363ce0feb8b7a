# make            build everything into build/
# make run        plan, check and time MLA decode; ARGS="--heads 64" passes more flags
# make test       run the tests; ARGS="-R Cache" passes flags to ctest, and leaves out the Python tests
# make test-python  only those; ARGS="-m wheel" passes flags to pytest
# make test-sanitized  the host tests under AddressSanitizer and UBSan, in build-sanitize/
# make test-vllm  the vLLM backends against vLLM itself, which it installs into VLLM_VENV
# make lint       clang-format, clang-tidy, ruff and mypy
# make install    PREFIX=/usr/local by default
# See docs/building.md.

BUILD ?= build
JOBS ?= $(shell nproc)
PREFIX ?= /usr/local
TARGETS ?= all
CMAKE_FLAGS ?=
ARGS ?=
VLLM_VENV ?= $(BUILD)/vllm

# `ridgeline run` exits with this when the right GPU is absent.
SKIPPED := 3
PYTHON_TOOL := scripts/python-tools
PYTEST = PYTHONPATH="$(abspath $(BUILD))/python" $(PYTHON_TOOL) pytest --quiet

.PHONY: all configure run test test-python test-sanitized test-vllm lint format install clean

all: configure
	@RIDGELINE_JOBS=$(JOBS) cmake --build $(BUILD) --parallel $(JOBS) --target $(TARGETS)

configure:
	@scripts/install-packages build
	@if [ ! -f $(BUILD)/build.ninja ] || [ -n "$(CMAKE_FLAGS)" ]; then cmake -S . -B $(BUILD) -G Ninja $(CMAKE_FLAGS); fi

run: TARGETS = ridgeline_cli
run: all
	@$(BUILD)/bin/ridgeline run mla-decode $(ARGS) || { status=$$?; [ $$status -eq $(SKIPPED) ] || exit $$status; }

test: all
	@ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure --no-tests=error $(ARGS)
	@$(if $(ARGS),,$(PYTEST))

test-python: TARGETS = ridgeline_python ridgeline_emulator ridgeline_cli ridgeline_cubins ridgeline-cost-server ridgeline_idle_driver
test-python: all
	@$(PYTEST) $(ARGS)

test-sanitized:
	@scripts/install-packages build
	@cmake --preset sanitize
	@RIDGELINE_JOBS=$(JOBS) cmake --build --preset sanitize --parallel $(JOBS)
	@ctest --preset sanitize --parallel $(JOBS) $(ARGS)

test-vllm: TARGETS = ridgeline_python ridgeline_emulator
test-vllm: all $(VLLM_VENV)/bin/vllm
	@PYTHONPATH="$(abspath $(BUILD))/python" $(VLLM_VENV)/bin/python -m pytest --quiet tests/vllm $(ARGS)

$(VLLM_VENV)/bin/vllm:
	@scripts/install-packages python
	python3 -m venv $(VLLM_VENV)
	$(VLLM_VENV)/bin/python -m pip install --requirement tests/vllm/requirements.txt

lint: configure
	@scripts/install-packages lint
	@scripts/lint --build $(BUILD) --jobs $(JOBS) $(ARGS)
	@$(if $(ARGS),,$(PYTHON_TOOL) ruff format --check && $(PYTHON_TOOL) ruff check && $(PYTHON_TOOL) mypy)

format:
	@scripts/install-packages lint
	@scripts/lint --format $(ARGS)
	@$(if $(ARGS),,$(PYTHON_TOOL) ruff format)

install: all
	@cmake --install $(BUILD) --prefix $(PREFIX)

clean:
	rm -rf $(BUILD)
