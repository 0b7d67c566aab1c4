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

# Checks parses against a real DeepSpeed run on CPU ranks, and plans against the frameworks' own argument checks.
live: .venv/installed .venv-live/installed
	LIVE_PYTHON=.venv-live/bin/python PYTHONPATH=.venv-live/megatron $(BIN)/pytest -q tests/live/check_*.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

.venv-live/installed:
	$(PYTHON) -m venv .venv-live
	.venv-live/bin/pip install --quiet torch==2.13.0 numpy setuptools wheel
	.venv-live/bin/pip install --quiet --no-build-isolation deepspeed==0.20.3
	.venv-live/bin/pip install --quiet triton pyyaml torchtitan==0.2.2
	.venv-live/bin/pip install --quiet --no-deps --python-version 3.12 --only-binary :all: \
		--upgrade --target .venv-live/megatron megatron-core==0.21.0
	touch $@
