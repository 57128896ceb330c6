PYTHON ?= python3
BIN := .venv/bin
CORE := obbtool/backends/cpu
CPP := $(wildcard $(CORE)/src/*)
BUILD_INPUTS := pyproject.toml $(CORE)/CMakeLists.txt $(CPP)
EMULATOR := tests/emulator/libcuda.cpp tests/emulator/thread.h
# The tests that `make sanitize` runs.
PROPERTY_TESTS := tests/backends/test_cpu.py tests/cli/test_pieces.py tests/ops/nms \
	tests/core/test_coordinates.py tests/core/test_polygons.py tests/io/test_undo.py \
	$(patsubst %,tests/ops/test_%.py,awkward_scenes iou ordering pairs probiou fast_path) \
	$(patsubst %,tests/io/formats/test_%.py,by_columns dota geojson json meaning round_trips) \
	$(patsubst %,tests/evaluation/test_%.py,coco curves details diagnosis evaluate joining kitti) \
	$(patsubst %,tests/evaluation/test_%.py,protocols slices text batches) \
	$(patsubst %,tests/workflows/test_%.py,anchors compare_and_tune diff label_errors)
export DENO_NO_UPDATE_CHECK := 1
INSTALL := $(BIN)/python -m pip install --quiet
# Each core has a worker, so more threads inside torch or NumPy would only slow the others down.
ONE_THREAD := OMP_NUM_THREADS=1
IN_PARALLEL := --numprocesses auto --maxprocesses 4 --dist worksteal

# With REUSE_CORE=1, installs take the core that `strict-build` compiled instead of compiling it.
STRICT_CORE = $$(ls "$$PWD"/build/strict/unpacked/$(CORE)/_core.*.so)
ifdef REUSE_CORE
CORE_BUILD := strict-build
CORE_SETTING = --config-settings "cmake.define.OBBTOOL_COMPILED_CORE=$(STRICT_CORE)"
endif

.PHONY: demo install install-cuda test test-quick test-lowest test-frameworks docs lint \
	format strict-build check-install sanitize sanitize-build fuzz samples screenshot bench \
	bench-seams bench-scale clean gpu-check gpu-verify gpu-test gpu-bench gpu-compile gpu-emulate \
	gpu-wheels

demo: install
	$(BIN)/obbtool merge samples/tiles | $(BIN)/obbtool eval samples/labelTxt - -o metrics.json

install: .venv/.installed

install-cuda: .venv/.installed-cuda

# GPU_PYTHON may name an environment that already has obbtool, torch, Triton, pytest and xdist.
ON_GPU = TRITON_INTERPRET=0 $(or $(GPU_PYTHON),$(BIN)/python)
GPU_PYTEST = $(ONE_THREAD) PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(ON_GPU) -m pytest \
	-p xdist --numprocesses auto --maxprocesses 16 --dist worksteal
gpu-verify gpu-test gpu-bench: $(if $(GPU_PYTHON),,.venv/.installed-gpu-check)

# One after another, so that nothing else runs during the timings.
gpu-check:
	$(MAKE) gpu-verify
	$(MAKE) gpu-test
	$(MAKE) gpu-bench

gpu-verify:
	$(ON_GPU) -m obbtool backends cuda --verify

# The tests of torch.compile, which have "compiles" in their names, are left out.
gpu-test:
	$(GPU_PYTEST) tests/backends -k 'not compiles'

gpu-bench:
	$(ON_GPU) benchmarks/gpu.py

# Compiles every kernel for Ampere and Hopper, without a GPU.
gpu-compile: $(if $(GPU_PYTHON),,.venv/.installed-dev)
	$(ON_GPU) -m pytest tests/emulator/test_architectures.py

# Runs the compiled kernels in an emulator, without a GPU. ONLY=rbox picks tests by name.
gpu-emulate: $(if $(GPU_PYTHON),,.venv/.installed-dev)
	$(GPU_PYTEST) tests/emulator --ignore tests/emulator/test_architectures.py -k '$(ONLY)'

# Downloads the wheels for a machine without network. That machine must already have torch, Triton,
# CMake and a C++ compiler.
gpu-wheels: | $(BIN)/python
	$(BIN)/python -m pip download --quiet --only-binary :all: --dest wheelhouse \
		$(if $(GPU_PYTHON_VERSION),--python-version $(GPU_PYTHON_VERSION)) pytest pytest-xdist \
		$$($(BIN)/python -c 'import tomllib; file = tomllib.load(open("pyproject.toml", "rb")); \
			print(*file["build-system"]["requires"], *file["project"]["dependencies"])')

test: .venv/.installed-dev
	$(ONE_THREAD) $(BIN)/python -m pytest $(IN_PARALLEL)

test-quick: .venv/.installed-dev
	$(ONE_THREAD) $(BIN)/python -m pytest $(IN_PARALLEL) -m 'not slow'

# Runs the tests with the lowest versions that pyproject.toml allows. Those have wheels only for
# the oldest supported Python, so PYTHON must be 3.11. Two tests are left out because they need a
# newer Pillow than the package does: old ones draw polygons differently and read 16 bits as int32.
# The ignored warning comes from inside pyproj.
test-lowest: build/lowest/.installed
	$(ONE_THREAD) build/lowest/bin/python -m pytest $(IN_PARALLEL) \
		-k 'not samples_are_what_their_script_writes and not (plain_tiles and uint16)' \
		-W 'ignore:Conversion of an array with ndim > 0:DeprecationWarning:pyproj.transformer'

# Runs the tests that need torchvision or OpenMMLab's packages, in an environment of their own.
# MMROTATE names a checkout of mmrotate's branch 1.x. Without it, mmrotate's tests are skipped.
test-frameworks: build/frameworks/.installed
	$(ONE_THREAD) PYTHONPATH="$(abspath $(MMROTATE))" build/frameworks/bin/python -m pytest \
		$(IN_PARALLEL) -rs tests/compat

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

# Builds the sdist, and then the wheel from the sdist, with compiler warnings as errors.
strict-build: | $(BIN)/python
	rm -rf build/strict
	$(INSTALL) build
	$(BIN)/python -m build --outdir build/strict -C cmake.define.OBBTOOL_WERROR=ON
	$(BIN)/python -m zipfile --extract build/strict/*.whl build/strict/unpacked

check-install: strict-build
	bash .ci/check-install "$(STRICT_CORE)"

# The sanitizers and the fuzzer each have an environment, build/$(1), with the package compiled
# with the flags $(2). It finds the other libraries in .venv, through a .pth file.
# Compiling with -O1 -g1 is much faster than with -O2 -g, and reports still have line numbers.
define build_with_sanitizers
$(BIN)/python -m venv --clear build/$(1)
CXX=$(COMPILER) build/$(1)/bin/python -m pip install --quiet --no-deps . \
	--config-settings cmake.build-type=RelWithDebInfo --config-settings install.strip=false \
	--config-settings 'cmake.define.CMAKE_CXX_FLAGS_RELWITHDEBINFO=-O1 -g1 -DNDEBUG' \
	--config-settings 'cmake.define.CMAKE_CXX_FLAGS=-fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS $(2)'
echo "$(call site_packages,.venv)" > "$(call site_packages,build/$(1))/libraries.pth"
endef
site_packages = $$($(1)/bin/python -c 'import site; print(site.getsitepackages()[0])')
# PYTHONSAFEPATH stops the source in this folder from hiding the installed package.
# Recording only two stack frames for each allocation makes Python faster, and hides no error.
SANITIZER_SETTINGS := PYTHONSAFEPATH=1 PYTHONMALLOC=malloc $(ONE_THREAD) \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=2

sanitize-build: COMPILER = g++
sanitize-build: SANITIZERS = -fsanitize=address,undefined,float-cast-overflow
# In CI it waits for the strict build, so that it compiles while pip fills .venv on one core.
sanitize-build: | $(BIN)/python $(CORE_BUILD)
	$(call build_with_sanitizers,sanitize,$(SANITIZERS))

sanitize: sanitize-build .venv/.installed-dev
	LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
		$(SANITIZER_SETTINGS) build/sanitize/bin/python -m pytest $(IN_PARALLEL) --capture=sys \
		$(PROPERTY_TESTS)

fuzz: COMPILER = clang++
fuzz: SANITIZERS = -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize=vptr,function
fuzz: .venv/.installed-dev .venv/.installed-fuzz
	$(call build_with_sanitizers,fuzz,$(SANITIZERS))
	LD_PRELOAD="$(call site_packages,.venv)/asan_with_fuzzer.so $$(clang++ -print-file-name=libstdc++.so)" \
		$(SANITIZER_SETTINGS) PYTHONPATH=$(CURDIR)/tests build/fuzz/bin/python tests/fuzz_readers.py \
		build/corpus -artifact_prefix=build/ \
		-max_total_time=$(or $(FUZZ_SECONDS),600) -max_len=4096 -timeout=20

samples: .venv/.installed-geo
	$(BIN)/python samples/make_samples.py samples
	$(BIN)/python samples/make_head.py samples
	$(BIN)/python samples/make_scenes.py samples

screenshot: .venv/.installed-dev
	$(BIN)/python samples/make_screenshot.py

# The other tools get an environment of their own, because lsnms needs an older NumPy.
# ONLY='eval* nms-tile' picks rows by name.
bench: build/bench/.installed
	@build/bench/bin/python -m compileall -q obbtool
	@set -f; build/bench/bin/python benchmarks/peers.py $(ONLY)

bench-seams: .venv/.installed-text
	$(BIN)/python benchmarks/seams.py

bench-scale: install
	$(BIN)/python benchmarks/scale.py

clean:
	rm -rf .venv build dist metrics.json

$(BIN)/python:
	$(PYTHON) -m venv .venv

# The install is editable because Python, when run in this folder, imports the source here, which
# has no compiled core. Only an editable install adds the core to it.
.venv/.installed: $(BUILD_INPUTS) $(CORE_BUILD) | $(BIN)/python
	$(INSTALL) $(CORE_SETTING) --editable .
	$(BIN)/python -m compileall -q obbtool
	@touch $@

.venv/.installed-%: $(BUILD_INPUTS) $(CORE_BUILD) | $(BIN)/python
	$(INSTALL) $(CORE_SETTING) --editable '.[$*]'
	$(BIN)/python -m compileall -q obbtool
	@touch $@ .venv/.installed

build/lowest/.installed: $(BUILD_INPUTS) $(CORE_BUILD) .ci/lowest_versions.py
	$(PYTHON) -m venv --clear build/lowest
	build/lowest/bin/python .ci/lowest_versions.py > build/lowest/requirements.txt
	build/lowest/bin/python -m pip install --quiet --requirement build/lowest/requirements.txt \
		$(CORE_SETTING) --editable .
	@touch $@

build/frameworks/.installed: $(BUILD_INPUTS) $(CORE_BUILD)
	$(PYTHON) -m venv build/frameworks
	build/frameworks/bin/python -m pip install --quiet $(CORE_SETTING) --editable '.[test-frameworks]'
	@touch $@

build/bench/.installed: $(BUILD_INPUTS) $(CORE_BUILD)
	$(PYTHON) -m venv build/bench
	build/bench/bin/python -m pip install --quiet $(CORE_SETTING) --editable '.[bench]'
	@touch $@
