PYTHON ?= python3
BIN := .venv/bin

.PHONY: quickstart test test-lowest lint reference benchmark gpu-check

quickstart: .venv/installed
	$(BIN)/complab run quickstart

# The tests start hundreds of processes, which would each compile the package under PYTHONDONTWRITEBYTECODE.
# Many tests wait on those processes, so three workers keep two cores busy.
test: .venv/installed-dev
	$(BIN)/python -m compileall -q complab
	$(BIN)/pytest -n 3 --dist loadfile

test-lowest: .venv/installed-dev
	.ci/lowest

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: .venv/installed
	$(BIN)/python docs/reference/generate.py

benchmark: .venv/installed-dev
	$(BIN)/pip install -q -c constraints.txt -e '.[benchmark]'
	$(BIN)/python -m benchmarks.speed

gpu-check: .venv/installed-dev
	$(BIN)/python -m benchmarks.gpu_check

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install -q -c constraints.txt -e '.[dev,llm]'
	touch $@
