PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench reference

demo: .venv/.product
	$(BIN)/selector demo $(ARGS)

test: .venv/.tools
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/.tools
	$(BIN)/python -m benchmarks $(ARGS)

reference: .venv/.tools
	$(BIN)/python -m harness.reference

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.tools: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@# Only for its model catalogue, which one test checks our index scores against.
	-$(BIN)/pip install --quiet --no-deps --upgrade --target .cache/vllm-sr vllm-sr==0.4.0
	touch $@ .venv/.product
