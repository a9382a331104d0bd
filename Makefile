# Each target sets up what it needs, with venv and pip.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-arm test-opinfo lint bench stub support clean

run: .venv-run/installed
	.venv-run/bin/python examples/glu_backward.py

test: .venv/test-installed test-arm
	$(BIN)/python -m pytest -q -n auto

# Arm's reference model pins an older NumPy, so this also tests on that one, without torch.
test-arm: .venv-arm/installed
	.venv-arm/bin/python -m pytest -q tests/arm --arm-tools

# All of PyTorch's OpInfo and ModuleInfo samples, of which `make test` runs a seeded slice.
test-opinfo: .venv/test-installed
	ACLNN_TEST_OPINFO=all $(BIN)/python -m pytest -q -n auto tests/opinfo

lint: .venv/test-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# For example: make bench ARGS="--suite glu"
bench: .venv/bench-installed
	$(BIN)/python -m benchmarks $(ARGS)

stub: .venv/test-installed
	$(BIN)/python tools/write_stub.py

support: .venv/test-installed
	$(BIN)/python tools/write_support.py

clean:
	rm -rf .venv .venv-run .venv-arm .cache build dist *.egg-info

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

.venv/%-installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q "pip>=25.1"
	$(BIN)/python -m pip install -q --group $* -e ".[cuda]"
	touch $@
