PYTHON ?= python3
BIN := .venv/bin
CORE := obbtool/backends/cpu
CPP := $(wildcard $(CORE)/src/*)
INSTALL := $(BIN)/python -m pip install --quiet

.PHONY: demo install install-cuda test gpu-check lint format strict-build check-install samples screenshot bench clean

demo: install
	$(BIN)/obbtool merge samples/tiles | $(BIN)/obbtool eval samples/labelTxt - -o metrics.json

install: .venv/.installed

install-cuda: .venv/.installed-cuda

# GPU_PYTHON may name an environment that already has obbtool, torch, Triton and pytest.
gpu-check: $(if $(GPU_PYTHON),,.venv/.installed-gpu-check)
	TRITON_INTERPRET=0 $(or $(GPU_PYTHON),$(BIN)/python) -m obbtool backends cuda --verify
	TRITON_INTERPRET=0 $(or $(GPU_PYTHON),$(BIN)/python) -m pytest tests/backends -k 'not compiles'
	TRITON_INTERPRET=0 $(or $(GPU_PYTHON),$(BIN)/python) benchmarks/gpu.py

test: .venv/.installed-dev
	$(BIN)/python -m pytest

lint: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/clang-format --dry-run --Werror $(CPP)
	$(BIN)/mypy

format: .venv/.installed-dev
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(CPP)

strict-build: | $(BIN)/python
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir build/strict \
		--config-settings cmake.define.OBBTOOL_WERROR=ON .

check-install: .venv/.installed-dev
	bash .ci/check-install

samples: install
	$(BIN)/python samples/make_samples.py samples

screenshot: install
	mkdir -p build
	$(BIN)/obbtool merge samples/tiles | $(BIN)/obbtool eval samples/labelTxt - -o build/report.html
	chromium --headless $$([ "$$(id -u)" = 0 ] && echo --no-sandbox) --disable-background-networking \
		--hide-scrollbars --window-size=1040,900 --screenshot=docs/report.png build/report.html

bench: .venv/.installed-bench
	$(BIN)/python benchmarks/peers.py

clean:
	rm -rf .venv build dist metrics.json

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Editable, because Python run from this folder finds the source, which has no compiled core.
.venv/.installed: pyproject.toml $(CORE)/CMakeLists.txt $(CPP) | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

.venv/.installed-%: pyproject.toml $(CORE)/CMakeLists.txt $(CPP) | $(BIN)/python
	$(INSTALL) --editable '.[$*]'
	@touch $@ .venv/.installed
