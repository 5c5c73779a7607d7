PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: lab test test-all lint book record

lab: $(READY)
	$(BIN)/python -m actlab lab $(ARGS)

# Where PYTHONDONTWRITEBYTECODE is set, as in many containers, each process would compile the package anew.
test: $(READY)
	$(BIN)/python -m compileall -q helpers
	$(BIN)/python -m pytest --nbval

test-all: test
	$(BIN)/python -m pytest --slow -m slow tests

lint: $(READY)
	$(BIN)/python -m ruff check .
	$(BIN)/python -m ruff format --check .
	$(BIN)/python -m mypy

book: $(READY)
	PYTHONPATH=helpers $(BIN)/python -m maintenance.book

# GPU hosts are often offline, so without a .venv this uses $(PYTHON) as it is.
record:
	PYTHONPATH=helpers$${PYTHONPATH:+:$$PYTHONPATH} $(if $(wildcard $(READY)),$(BIN)/python,$(PYTHON)) \
		-m maintenance.record $(TASKS) $(ARGS)

# The mark is written last, so an interrupted set-up starts afresh on the next try.
$(READY): pyproject.toml constraints.txt helpers/actlab/compiler/pip_nvcc.py
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "actlab needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(if $(wildcard $(READY)),rm $(READY),$(PYTHON) -m venv --clear .venv)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	PYTHONPATH=helpers $(BIN)/python -m maintenance.install_nvcc
	$(BIN)/python -m actlab doctor
	touch $(READY)
