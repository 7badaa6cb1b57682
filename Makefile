VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
LOWEST := .venv-lowest
PYTEST := pytest -q -n 2 --dist worksteal
# The tests start hundreds of processes, which should not each compile the same modules.
unexport PYTHONDONTWRITEBYTECODE

LEARNING := $(addprefix benchmarks/bench_,$(addsuffix .py,dqn_learning policy_learning exploration memory boards warm_start \
	random_problems suite constraints sets goals))

.PHONY: demo test test-lowest lint pytest reference bench bench-learning

demo: .venv/demo
	$(BIN)/rlplug compare examples/demo.yaml

test: lint pytest

# Another numba would overwrite the kernels that are cached beside the source.
test-lowest: $(LOWEST)/installed
	NUMBA_CACHE_DIR="$(CURDIR)/$(LOWEST)/kernels" $(LOWEST)/bin/$(PYTEST)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: .venv/installed
	$(BIN)/$(PYTEST)

reference: .venv/installed
	$(BIN)/python docs/make_reference.py

bench: .venv/peers
	for script in $(filter-out $(LEARNING),$(wildcard benchmarks/bench_*.py)); do $(BIN)/python $$script || exit; done

bench-learning: .venv/peers
	for script in $(LEARNING); do $(BIN)/python $$script || exit; done

.venv/peers: .venv/installed benchmarks/requirements.txt
	$(BIN)/pip install -q -c constraints.txt -r benchmarks/requirements.txt
	touch $@

# A .venv that is missing, broken or of another Python is built anew, whatever its age.
ifneq ($(shell $(BIN)/python -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null),$(VERSION))
.PHONY: .venv/pyvenv.cfg
endif

.venv/pyvenv.cfg:
	$(PYTHON) -m venv --clear .venv

# The demo needs none of the extras and none of the tools.
.venv/demo: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(BIN)/pip install -q $(PIP_FLAGS) -c constraints.txt -e .
	touch $@

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(BIN)/pip install -q $(PIP_FLAGS) --upgrade --upgrade-strategy eager -c constraints.txt -e ".[dev]"
	touch $@ .venv/demo

# pip cannot choose the lowest releases, so uv installs them.
$(LOWEST)/installed: pyproject.toml .python-version
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install -q uv
	$(LOWEST)/bin/uv pip install -q --python $(LOWEST) --resolution lowest-direct -e ".[dev]"
	touch $@
