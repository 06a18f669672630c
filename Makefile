# Each target makes the virtual environment that it needs, under .venv/.
PYTHON ?= python3
RACE_ENV := $(CURDIR)/.venv/race
TEST_ENV := $(CURDIR)/.venv/test
EMULATOR := $(CURDIR)/build/dev/tests/gpu/emulated
PACKAGE_FILES := $(shell find csrc bindings cmake python -type f -not -name '*.pyc') CMakeLists.txt
PYTHON_FOLDERS := $(shell find python -type d -not -name __pycache__)
C_FILES := $(shell find csrc bindings tests docs -name '*.[ch]' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')
JOBS ?= $(shell nproc 2>/dev/null || echo 2)

export PIP_DISABLE_PIP_VERSION_CHECK := 1
with_tools := MAKEFLAGS= PATH="$(TEST_ENV)/bin:$$PATH"
dev_build := --no-build-isolation -Cbuild-dir=build/dev -Cinstall.strip=false \
	-Ccmake.define.TENSORTACH_BUILD_TESTS=ON -Ccmake.define.TENSORTACH_WERROR=$(if $(CI),ON,OFF)

# With these settings, all clones share ccache's objects.
ifneq ($(shell command -v ccache),)
export CMAKE_C_COMPILER_LAUNCHER ?= ccache
export CMAKE_CXX_COMPILER_LAUNCHER ?= ccache
export CCACHE_BASEDIR ?= $(CURDIR)
export CCACHE_NOHASHDIR := 1
endif

.PHONY: race quick test build bench lint lint-fast lint-types lint-c format sanitize clean

# make race ARGS="model.onnx --batch-size 32"
race: .venv/race/installed
	@"$(RACE_ENV)/bin/tensortach" race $(ARGS)

# After an edit: the fast linters, then as many tests as fit, those nearest to the edit first.
QUICK_SECONDS ?= 35
quick: lint-fast build/dev/built
	$(with_tools) pytest -p time_limit -n $(JOBS) --dist loadfile --no-loadscope-reorder \
		-m 'not timed and not downloads' --time-limit $(QUICK_SECONDS) $(ARGS)

# Tests marked `timed` run after the others, one at a time. With ARGS, pytest runs once, serially.
test: build
	$(with_tools) ctest --test-dir build/dev --output-on-failure -j $(JOBS)
	$(with_tools) python tests/check_extension.py build/dev/bindings
ifdef ARGS
	$(with_tools) pytest $(ARGS)
else
	$(with_tools) pytest -p time_limit -n $(JOBS) --dist worksteal -m 'not timed and not downloads' --durations 15
	$(with_tools) pytest -m 'timed and not downloads'
	@# A process loads one driver, so the tests on the emulated GPU have their own.
	if [ -d $(EMULATOR) ]; then LD_LIBRARY_PATH="$(EMULATOR)" $(with_tools) pytest -n $(JOBS) --dist worksteal tests/gpu; fi
endif

# The extension, installed editable, and the C tests.
build: .venv/test/installed
	$(with_tools) pip install --quiet $(dev_build) --no-deps --editable .
	$(with_tools) python -m compileall -q python/tensortach
	@touch build/dev/built

# An edit of a Python file needs no build. A new one does, and it changes its folder's time.
build/dev/built: .venv/test/installed $(filter-out python/%,$(PACKAGE_FILES)) $(PYTHON_FOLDERS)
	$(MAKE) build

# make bench BENCH=inference ARGS="--batch-size 1". It fails if a target is missed.
BENCH ?= inference training regions c_latency c_call_cost
bench: build
	@status=0; for name in $(BENCH); do \
		$(with_tools) python tests/benchmarks/$$name.py $(ARGS) || status=1; echo; \
	done; exit $$status

lint: lint-fast lint-types lint-c

lint-fast: .venv/test/installed
	$(with_tools) ruff check
	$(with_tools) ruff format --check
	@# By its path, since a parallel job may be reinstalling the package.
	PYTHONPATH=python $(with_tools) lint-imports --no-logo
	$(with_tools) python tests/check_includes.py
	@$(with_tools) clang-format --dry-run --Werror $(C_FILES)

lint-types: .venv/test/installed
	$(with_tools) mypy

lint-c: build
	$(with_tools) python tests/run_clang_tidy.py build/dev $(JOBS)

format: .venv/test/installed
	$(with_tools) ruff check --fix-only
	$(with_tools) ruff format
	$(with_tools) clang-format -i $(C_FILES)

# The C tests, built without Python, under sanitizers.
SANITIZERS ?= address,undefined
sanitize: .venv/test/build-tools
	$(with_tools) cmake -S . -B build/$(SANITIZERS) -G Ninja -DCMAKE_BUILD_TYPE=None \
		-DCMAKE_C_FLAGS="-O1 -g1" -DTENSORTACH_BUILD_TESTS=ON -DTENSORTACH_SANITIZE=$(SANITIZERS) \
		-DTENSORTACH_CUDA=OFF
	$(with_tools) cmake --build build/$(SANITIZERS)
	$(with_tools) ctest --test-dir build/$(SANITIZERS) --output-on-failure -j $(JOBS)

clean:
	rm -rf .venv build

.venv/race/installed: pyproject.toml $(PACKAGE_FILES)
	$(PYTHON) -m venv "$(RACE_ENV)"
	"$(RACE_ENV)/bin/pip" install --quiet ".[onnx]"
	touch $@

# Dependency groups need pip 25.1.
.venv/test/build-tools: pyproject.toml
	[ -x "$(TEST_ENV)/bin/pip" ] || $(PYTHON) -m venv "$(TEST_ENV)"
	$(with_tools) pip install --quiet "pip>=25.1"
	$(with_tools) pip install --quiet --group build
	touch $@

# The groups go first, so that their pins decide the versions. pip would compile every module on
# one core, the packages' own tests included. A few are for a later Python, and do not compile.
.venv/test/installed: .venv/test/build-tools
	$(with_tools) pip install --quiet --no-compile --group test --group lint
	$(with_tools) pip install --quiet --no-compile $(dev_build) --editable ".[cluster,onnx,openvino,report]"
	$(with_tools) python -m compileall -qq -j $(JOBS) -x '/site-packages/.*/tests/' "$(TEST_ENV)/lib" || true
	touch $@
