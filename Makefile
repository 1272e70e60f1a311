# Each target sets up what it needs: the system libraries, and a .venv in the checkout.
PYTHON ?= python3
GPU_EXTRA ?= rtx
BIN := .venv/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
APT := $(SUDO) apt-get update -qq && $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends

.PHONY: demo test test-gpu lint opengl

demo: .venv/installed opengl
	$(BIN)/omline demo

test: .venv/installed-dev opengl
	$(BIN)/pytest -n auto --dist loadfile

test-gpu: .venv/installed-dev .venv/installed-$(GPU_EXTRA) opengl
	$(BIN)/pytest -m gpu

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

opengl:
	@/sbin/ldconfig -p | grep -q libOSMesa || { $(APT) libosmesa6; }

$(BIN)/pip:
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || { $(APT) python3-venv; }
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("omline needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@
