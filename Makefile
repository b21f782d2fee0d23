PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo demo-adapt test test-quick lint

demo: out/library/.filled
	$(BIN)/python -m memeagent explain examples/memes/fridge.png --library out/library

demo-adapt: out/library/.filled
	$(BIN)/python -m memeagent adapt examples/memes/memes.jsonl --library out/library \
		--out out/guides --limit 4 --epochs 1 --group-size 2

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q --numprocesses 2 --dist loadfile

test-quick: .venv/.dev
	OMP_NUM_THREADS=1 MEMEAGENT_TEST_DATA= $(BIN)/python -m pytest -q --numprocesses 2 \
		-m "not models and not slow"

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

out/library/.filled: .venv/.local $(wildcard examples/library/*)
	$(BIN)/python -m memeagent library add examples/library --library out/library
	@touch $@

.venv/.local .venv/.dev: .venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(PIP_FLAGS) --constraint constraints.txt --editable ".[$*]"
	@touch $@

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"memeagent needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip
