PYTHON ?= python3
BIN := .venv/bin
SAMPLE := sample_logs/megatron/synthetic_llama70b_256gpu.log --assume gpu=a100

.PHONY: demo test lint live

demo: .venv/installed
	$(BIN)/commtrace parse $(SAMPLE)
	$(BIN)/commtrace replay $(SAMPLE) --gpu h100
	$(BIN)/commtrace report $(SAMPLE) --gpu h100 -o out/report.html

test: .venv/installed
	$(BIN)/pytest -q -n auto --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Trains a tiny model with real DeepSpeed on two CPU ranks, and checks the parse against the calls that it made.
live: .venv/installed .venv-live/installed
	DEEPSPEED_PYTHON=.venv-live/bin/python $(BIN)/pytest -q tests/live/check_deepspeed.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

.venv-live/installed:
	$(PYTHON) -m venv .venv-live
	.venv-live/bin/pip install --quiet torch==2.13.0 numpy setuptools wheel
	.venv-live/bin/pip install --quiet --no-build-isolation deepspeed==0.20.3
	touch $@
