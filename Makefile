PYTHON ?= python3
VENV ?= .venv
DEMO_VENV ?= .venv-demo
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python
PEERS := $(patsubst tests/peers/%.txt,$(VENV)/peers/%/.installed,$(wildcard tests/peers/*.txt))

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

install: $(VENV)/.installed $(PEERS)

# torch comes first, so that no other package chooses its version. gymnax asks for an older
# Gymnasium than it needs.
$(VENV)/.installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet torch==2.13.0 uv
	$(INSTALL) --editable '.[dev]'
	$(INSTALL) --no-deps gymnax
	touch $@

# A library whose pins clash with the rest gets a folder of its own, which its tests put on the path.
$(VENV)/peers/%/.installed: tests/peers/%.txt | $(VENV)/.installed
	rm -rf $(@D)
	$(INSTALL) --no-deps --target $(@D) --requirement $<
	touch $@

$(DEMO_VENV)/.installed: pyproject.toml
	test -x $(DEMO_VENV)/bin/python || $(PYTHON) -m venv $(DEMO_VENV)
	$(DEMO_VENV)/bin/python -m pip install --quiet --editable .
	touch $@
