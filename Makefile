PYTHON ?= python3
BIN := .venv/bin

.PHONY: test demo bench format pictures docs stress

.venv/installed-%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".$(if $(filter-out base,$*),[$*])"
	touch $@

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n auto --dist loadgroup

format: .venv/installed-dev
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .

pictures: .venv/installed-dev
	KEEP_PICTURES=1 $(BIN)/pytest -q tests/test_docs.py -k guide

stress: .venv/installed-dev
	NUMBA_BOUNDSCHECK=1 $(BIN)/python -m tests.stress small 0 10000
	$(BIN)/python -m tests.stress midsize 0 1000

docs: .venv/installed-docs
	$(BIN)/mkdocs build --strict --quiet

demo: .venv/installed-base
	$(BIN)/python examples/demo.py

# These two variables slow NumPy where they are set. DATA names a folder of data sets; see docs/benchmarks.md.
bench: .venv/installed-bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(if $(DATA),--data $(DATA)) $(ARGS)
