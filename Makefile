PYTHON ?= python3
BIN := .venv/bin
# The tests start hundreds of processes, which should not each compile the same modules.
unexport PYTHONDONTWRITEBYTECODE

LEARNING := $(addprefix benchmarks/bench_,$(addsuffix .py,dqn_learning policy_learning exploration memory boards warm_start))

.PHONY: demo test lint pytest bench bench-learning

demo: .venv/installed
	$(BIN)/rlplug compare examples/demo.yaml

test: lint pytest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: .venv/installed
	$(BIN)/pytest -q -n 2 --dist worksteal

bench: .venv/peers
	for script in $(filter-out $(LEARNING),$(wildcard benchmarks/bench_*.py)); do $(BIN)/python $$script || exit; done

bench-learning: .venv/peers
	for script in $(LEARNING); do $(BIN)/python $$script || exit; done

.venv/peers: .venv/installed benchmarks/requirements.txt
	$(BIN)/pip install -q -c constraints.txt -r benchmarks/requirements.txt
	touch $@

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q $(PIP_FLAGS) -c constraints.txt -e ".[dev]"
	touch $@
