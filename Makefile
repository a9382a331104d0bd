# Each target sets up what it needs, with venv and pip.
PYTHON ?= python3
OLDEST_PYTHON ?= python3.11
FREE_THREADED_PYTHON ?= python3.14t
BIN := .venv/bin

.PHONY: run test test-arm test-opinfo test-oldest test-cuda12 test-free-threaded test-aarch64
.PHONY: test-gpu fuzz lint machine-code bench results sweep derived clean

run: .venv-run/installed
	.venv-run/bin/python examples/glu_backward.py

test: .venv/test-installed test-arm
	$(BIN)/python -m pytest -q -n auto

# Arm's reference model pins an older NumPy, so this also tests on that one, without torch.
test-arm: .venv-arm/installed
	.venv-arm/bin/python -m pytest -q -n auto tests/tosa --arm-tools

# All of PyTorch's OpInfo and ModuleInfo samples, of which `make test` runs a seeded slice.
test-opinfo: .venv/test-installed
	ACLNN_TEST_OPINFO=all $(BIN)/python -m pytest -q -n auto tests/opinfo

# The floors of pyproject.toml. For example: make test-oldest ARGS=tests/runtime/test_shortcuts.py
test-oldest: .venv-oldest/installed
	.venv-oldest/bin/python -m pytest -q $(or $(ARGS),-n auto)

test-cuda12: .venv-cuda12/installed
	.venv-cuda12/bin/python -m pytest -q $(or $(ARGS),-n auto -k cuda)

test-free-threaded: .venv-free-threaded/installed
	.venv-free-threaded/bin/python -m pytest -q tests/runtime/test_races.py tests/runtime/test_other_libraries.py
	.venv-free-threaded/bin/python -m aclnn selftest --coverage quick

test-aarch64:
	PYTHON=$(PYTHON) tools/check_aarch64.sh

# It uses the machine's own CUDA build of torch. For example: make test-gpu ARGS=benchmark
test-gpu:
	$(PYTHON) tools/check_gpu.py $(ARGS)

# The long random run, which continues where it was stopped. For example: make fuzz ARGS="--seed 7"
fuzz: .venv/test-installed
	$(BIN)/python -m tests.fuzz $(ARGS)

lint: .venv/test-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# For example: make bench ARGS="--suite glu"
bench: .venv/bench-installed
	$(BIN)/python -m benchmarks $(ARGS)

# What the CUDA kernels cost, without a GPU. For example: make machine-code ARGS="norm --widths 768"
machine-code: .venv/machine-code-installed
	$(BIN)/python -m tools.machine_code $(ARGS)

# The manual's tables and chart, after: make bench ARGS=--store
results: .venv/bench-installed
	$(BIN)/python -m tools.write_results
	$(BIN)/python -m tools.draw_speed

# Writes docs/models.md. For example: make sweep ARGS="llava whisper"
sweep: .venv/sweep-installed
	$(BIN)/python -m tools.sweep $(ARGS)

# What follows from the operators' definitions and the vendor's rows.
derived: .venv/test-installed
	$(BIN)/python tools/write_stub.py
	$(BIN)/python tools/write_tables.py
	$(BIN)/python tools/write_support.py

clean:
	rm -rf .venv .venv-* .cache build dist *.egg-info

# The example has an environment of its own, without torch.
.venv-run/installed: pyproject.toml
	$(PYTHON) -m venv .venv-run
	.venv-run/bin/python -m pip install -q -e .
	touch $@

.venv-arm/installed: pyproject.toml
	$(PYTHON) -m venv .venv-arm
	.venv-arm/bin/python -m pip install -q "pip>=25.1"
	.venv-arm/bin/python -m pip install -q --group arm -e .
	touch $@

# PyPI's build of torch for Linux brings CUDA's libraries, so this one takes about 5 GB.
.venv-oldest/installed: pyproject.toml tools/write_floors.py
	$(OLDEST_PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/python tools/write_floors.py > .venv-oldest/floors.txt
	.venv-oldest/bin/python -m pip install -q "pip>=25.1"
	.venv-oldest/bin/python -m pip install -q -c .venv-oldest/floors.txt --group suite \
		transformers -e ".[cuda,torch]"
	touch $@

.venv-cuda12/installed: pyproject.toml
	$(PYTHON) -m venv .venv-cuda12
	.venv-cuda12/bin/python -m pip install -q "pip>=25.1"
	.venv-cuda12/bin/python -m pip install -q --group test -e ".[cuda12]"
	touch $@

.venv-free-threaded/installed: pyproject.toml
	$(FREE_THREADED_PYTHON) -m venv .venv-free-threaded
	.venv-free-threaded/bin/python -m pip install -q hypothesis pytest -e .
	touch $@

.venv/%-installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q "pip>=25.1"
	$(BIN)/python -m pip install -q --group $* -e ".[cuda]"
	touch $@
