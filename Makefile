# Each target makes the virtual environment that it needs, under .venv/.
PYTHON ?= python3
RACE_ENV := $(CURDIR)/.venv/race
TEST_ENV := $(CURDIR)/.venv/test
EMULATOR := $(CURDIR)/build/dev/tests/gpu/emulated
PACKAGE_FILES := $(shell find csrc bindings cmake python -type f -not -name '*.pyc') CMakeLists.txt
C_FILES := $(shell find csrc bindings tests docs -name '*.[ch]' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')

export PIP_DISABLE_PIP_VERSION_CHECK := 1
with_tools := PATH="$(TEST_ENV)/bin:$$PATH"
dev_build := --no-build-isolation -Cbuild-dir=build/dev -Cinstall.strip=false \
	-Ccmake.define.TENSORTACH_BUILD_TESTS=ON -Ccmake.define.TENSORTACH_WERROR=$(if $(CI),ON,OFF)

.PHONY: race test build bench lint format sanitize clean

# make race ARGS="model.onnx --batch-size 32"
race: .venv/race/installed
	@"$(RACE_ENV)/bin/tensortach" race $(ARGS)

test: build
	$(with_tools) ctest --test-dir build/dev --output-on-failure
	$(with_tools) python tests/check_extension.py build/dev/bindings
	$(with_tools) pytest $(ARGS)
	@# A process loads one driver, so the tests on the emulated GPU have their own.
	if [ -d $(EMULATOR) ]; then LD_LIBRARY_PATH="$(EMULATOR)" $(with_tools) pytest tests/gpu; fi

# The extension, installed editable, and the C tests.
build: .venv/test/installed
	$(with_tools) pip install --quiet $(dev_build) --no-deps --editable .
	$(with_tools) python -m compileall -q python/tensortach

# make bench BENCH=inference ARGS="--batch-size 1". It fails if a target is missed.
BENCH ?= inference training regions c_latency
bench: build
	@status=0; for name in $(BENCH); do \
		$(with_tools) python tests/benchmarks/$$name.py $(ARGS) || status=1; echo; \
	done; exit $$status

lint: build
	$(with_tools) ruff check
	$(with_tools) ruff format --check
	$(with_tools) mypy
	$(with_tools) lint-imports
	$(with_tools) clang-format --dry-run --Werror $(C_FILES)
	$(with_tools) python tests/list_c_units.py build/dev \
		| $(with_tools) xargs -d '\n' -P 2 -n 1 clang-tidy --quiet -p build/dev

format: .venv/test/installed
	$(with_tools) ruff check --fix-only
	$(with_tools) ruff format
	$(with_tools) clang-format -i $(C_FILES)

# The C tests, built without Python, under sanitizers.
SANITIZERS ?= address,undefined
sanitize: .venv/test/installed
	$(with_tools) cmake -S . -B build/$(SANITIZERS) -G Ninja -DCMAKE_BUILD_TYPE=None \
		-DCMAKE_C_FLAGS="-O1 -g1" -DTENSORTACH_BUILD_TESTS=ON -DTENSORTACH_SANITIZE=$(SANITIZERS) \
		-DTENSORTACH_CUDA=OFF
	$(with_tools) cmake --build build/$(SANITIZERS)
	$(with_tools) ctest --test-dir build/$(SANITIZERS) --output-on-failure

clean:
	rm -rf .venv build

.venv/race/installed: pyproject.toml $(PACKAGE_FILES)
	$(PYTHON) -m venv "$(RACE_ENV)"
	"$(RACE_ENV)/bin/pip" install --quiet ".[onnx]"
	touch $@

# Dependency groups need pip 25.1. They go first, so that their pins decide the versions.
.venv/test/installed: pyproject.toml
	$(PYTHON) -m venv "$(TEST_ENV)"
	$(with_tools) pip install --quiet "pip>=25.1"
	$(with_tools) pip install --quiet --group build --group test --group lint
	$(with_tools) pip install --quiet $(dev_build) --editable ".[cluster,onnx,openvino,report]"
	touch $@
