PYTHON ?= python3
BIN := .venv/bin
OLDEST := .venv-oldest/bin
PARALLEL ?= -q -n 2 --dist loadfile --no-loadscope-reorder
FETCH_JARS := import repeval_spark; repeval_spark.local_session().stop()

.PHONY: demo test lint test-classic test-connect test-slow test-oldest bench bench-quick

demo: .venv/local
	$(BIN)/repeval demo

test: lint test-classic test-connect

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-classic: .venv/dev
	$(BIN)/pytest $(PARALLEL) -m "not slow" $(ARGS)

test-slow: .venv/dev
	$(BIN)/pytest $(PARALLEL) -m slow $(ARGS)
	$(BIN)/pytest -q --connect tests/test_readers.py

# Over Spark Connect, with caching and settings refused as on serverless compute. MARK= runs every test that way.
test-connect: MARK ?= core
test-connect: .venv/dev
	$(BIN)/pytest -q --connect -m "$(MARK)" $(ARGS)

# Spark 3.5, Delta 3.3 and the dependency floors. Needs Python 3.11. MARK=quick runs the part that CI does.
test-oldest: .venv-oldest/ready
	$(OLDEST)/pytest $(PARALLEL) -m "$(MARK)" $(ARGS)

bench: .venv/bench
	$(BIN)/python -m benchmarks $(ARGS)

bench-quick: .venv/bench
	$(BIN)/python -m benchmarks --quick $(ARGS)

.venv/local: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e ".[local]"
	touch $@

# Each test environment starts Spark once, so that parallel tests do not race to fetch Delta's jars.
.venv/dev: .venv/local
	$(BIN)/pip install -q -e ".[local,connect,dev]"
	$(BIN)/python -c "$(FETCH_JARS)"
	touch $@

.venv/bench: .venv/local
	$(BIN)/pip install -q -e ".[local,bench]"
	touch $@

.venv-oldest/ready: pyproject.toml tests/oldest.txt
	$(PYTHON) -m venv .venv-oldest
	$(OLDEST)/pip install -q -r tests/oldest.txt -e .
	$(OLDEST)/python -c "$(FETCH_JARS)"
	touch $@
