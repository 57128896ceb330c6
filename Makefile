PYTHON ?= python3
BIN := .venv/bin
CORE := obbtool/backends/cpu
CPP := $(wildcard $(CORE)/src/*)
EMULATOR := tests/emulator/libcuda.cpp tests/emulator/thread.h
PROPERTY_TESTS := tests/backends/test_cpu.py tests/cli/test_pieces.py tests/evaluation \
	tests/analysis tests/joining tests/anchors/test_coverage.py tests/ops/overlap \
	tests/ops/suppression $(addprefix tests/ops/test_,ordering.py short_way.py awkward_scenes.py) \
	$(addprefix tests/formats/test_,by_columns.py dota.py json.py meaning.py round_trips.py)
export DENO_NO_UPDATE_CHECK := 1
INSTALL := $(BIN)/python -m pip install --quiet

.PHONY: demo install install-cuda test test-quick docs gpu-check gpu-verify gpu-test gpu-bench gpu-emulate gpu-wheels lint format strict-build sanitize fuzz check-install samples screenshot bench bench-scale clean

demo: install
	$(BIN)/obbtool merge samples/tiles | $(BIN)/obbtool eval samples/labelTxt - -o metrics.json

install: .venv/.installed

install-cuda: .venv/.installed-cuda

# GPU_PYTHON may name an environment that already has obbtool, torch, Triton, pytest and xdist.
ON_GPU = TRITON_INTERPRET=0 $(or $(GPU_PYTHON),$(BIN)/python)
GPU_PYTEST = OMP_NUM_THREADS=1 PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(ON_GPU) -m pytest \
	-p xdist --numprocesses auto --maxprocesses 16 --dist worksteal
gpu-verify gpu-test gpu-bench: $(if $(GPU_PYTHON),,.venv/.installed-gpu-check)

# One after another, so that nothing else runs during the timings.
gpu-check:
	$(MAKE) gpu-verify
	$(MAKE) gpu-test
	$(MAKE) gpu-bench

gpu-verify:
	$(ON_GPU) -m obbtool backends cuda --verify

gpu-test:
	$(GPU_PYTEST) tests/backends -k 'not compiles'

gpu-bench:
	$(ON_GPU) benchmarks/gpu.py

# The compiled kernels, without a GPU. ONLY=rbox picks tests by name.
gpu-emulate: $(if $(GPU_PYTHON),,.venv/.installed-dev)
	$(GPU_PYTEST) tests/emulator -k '$(ONLY)'

# All that a machine without network needs beside torch, Triton, CMake and a C++ compiler.
gpu-wheels: | $(BIN)/python
	$(BIN)/python -m pip download --quiet --only-binary :all: --dest wheelhouse \
		$(if $(GPU_PYTHON_VERSION),--python-version $(GPU_PYTHON_VERSION)) pytest pytest-xdist \
		$$($(BIN)/python -c 'import tomllib; file = tomllib.load(open("pyproject.toml", "rb")); \
			print(*file["build-system"]["requires"], *file["project"]["dependencies"])')

test: .venv/.installed-dev
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4

test-quick: .venv/.installed-dev
	$(BIN)/python -m pytest -m 'not slow' --numprocesses auto --maxprocesses 4

docs: .venv/.installed-dev
	$(BIN)/mkdocs build --strict

lint: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/clang-format --dry-run --Werror $(CPP) $(EMULATOR)
	$(BIN)/deno lint
	$(BIN)/deno fmt --check
	$(BIN)/mypy

format: .venv/.installed-dev
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(CPP) $(EMULATOR)
	$(BIN)/deno fmt

strict-build: | $(BIN)/python
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir build/strict \
		--config-settings cmake.define.OBBTOOL_WERROR=ON .

# Builds the package with the flags $(2) into build/$(1). Python's -S and -P then keep both the
# editable install and this folder from hiding it.
instrumented = $(INSTALL) --no-deps --upgrade --target build/$(1) . \
	--config-settings cmake.build-type=RelWithDebInfo --config-settings install.strip=false \
	--config-settings 'cmake.define.CMAKE_CXX_FLAGS=-fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS $(2)'
SITE = $(shell $(BIN)/python -c 'import site; print(site.getsitepackages()[0])')
python_with = ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 PYTHONMALLOC=malloc \
	PYTHONPATH=$(CURDIR)/build/$(1):$(CURDIR)/tests:$(SITE) $(BIN)/python -SP

sanitize: SANITIZERS = -fsanitize=address,undefined,float-cast-overflow
sanitize: .venv/.installed-dev
	CXX=g++ $(call instrumented,sanitize,$(SANITIZERS))
	LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
		$(call python_with,sanitize) -m pytest --capture=sys $(PROPERTY_TESTS)

fuzz: SANITIZERS = -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize=vptr,function
fuzz: .venv/.installed-dev .venv/.installed-fuzz
	CXX=clang++ $(call instrumented,fuzz,$(SANITIZERS))
	LD_PRELOAD="$(SITE)/asan_with_fuzzer.so $$(clang++ -print-file-name=libstdc++.so)" \
		$(call python_with,fuzz) tests/fuzz_readers.py build/corpus -artifact_prefix=build/ \
		-max_total_time=$(or $(FUZZ_SECONDS),600) -max_len=4096 -timeout=20

check-install: .venv/.installed-dev
	bash .ci/check-install

samples: .venv/.installed-geo
	$(BIN)/python samples/make_samples.py samples
	$(BIN)/python samples/make_head.py samples
	$(BIN)/python samples/make_scenes.py samples

screenshot: .venv/.installed-dev
	$(BIN)/python samples/make_screenshot.py

bench: .venv/.installed-bench
	$(BIN)/python benchmarks/peers.py

bench-scale: install
	$(BIN)/python benchmarks/scale.py

clean:
	rm -rf .venv build dist metrics.json

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Editable, because Python run from this folder finds the source, which has no compiled core.
.venv/.installed: pyproject.toml $(CORE)/CMakeLists.txt $(CPP) | $(BIN)/python
	$(INSTALL) --editable .
	$(BIN)/python -m compileall -q obbtool
	@touch $@

.venv/.installed-%: pyproject.toml $(CORE)/CMakeLists.txt $(CPP) | $(BIN)/python
	$(INSTALL) --editable '.[$*]'
	$(BIN)/python -m compileall -q obbtool
	@touch $@ .venv/.installed
