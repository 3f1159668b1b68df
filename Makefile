PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint wheel

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e ".[dev,openood]"
	touch $@

demo: install
	$(BIN)/diffnb demo --out runs/demo

test: install
	$(BIN)/pytest -n 2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m benchmarks docs --check

# The wheel borrows .venv's dependencies, and runs from a folder outside the checkout.
wheel: install
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .
	place=$$(mktemp -d) && trap 'rm -r "$$place"' EXIT && \
	$(BIN)/pip install --quiet --no-deps --no-index --find-links dist --target "$$place/site" openood-diffnb && \
	cd "$$place" && export PYTHONPATH="$$place/site" && \
	test "$$($(CURDIR)/$(BIN)/python -c 'import openood_diffnb.core.config as c; print(c.CONFIGS.parents[1].name)')" = site && \
	site/bin/diffnb sample cifar10-small --label 3 --count 1 --steps 2 --out cat.png && test -s cat.png
