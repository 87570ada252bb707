PYTHON ?= python3
VENV ?= .venv
DEMO_VENV ?= .venv-demo
BIN := $(VENV)/bin

.PHONY: test lint bench demo install

test: install
	$(BIN)/python -m pytest -n 2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks

# The demo has a venv of its own, to show that the core dependencies are enough.
demo: $(DEMO_VENV)/.installed
	rm -rf runs/demo
	$(DEMO_VENV)/bin/recorder record CartPole-v1 runs/demo --episodes 200 --num-envs 4 --seed 0
	$(DEMO_VENV)/bin/recorder info runs/demo
	$(DEMO_VENV)/bin/python examples/demo.py runs/demo

install: $(VENV)/.installed

# torch comes first, so that no other package chooses its version.
$(VENV)/.installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet torch==2.13.0
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

$(DEMO_VENV)/.installed: pyproject.toml
	test -x $(DEMO_VENV)/bin/python || $(PYTHON) -m venv $(DEMO_VENV)
	$(DEMO_VENV)/bin/python -m pip install --quiet --editable .
	touch $@
