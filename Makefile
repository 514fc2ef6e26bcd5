PYTHON ?= python3
BIN := .venv/bin
COMMA := ,
CORE := axisfold.ops --out generated --dtypes f32,f16,i32 \
	--ops sum,mean,min,max,prod,any,all,softmax,spatial_product
BUILD_TESTS := tests/integration tests/backends/cpu/test_c_builds.py tests/backends/cpu/test_dense_rows.py \
	tests/backends/cuda/test_builds.py tests/cli/test_self_test.py

.PHONY: demo test test-builds test-torch test-oldest-torch test-ports test-gpu test-metal example-web \
	example-ggml example-decoder lint generated

demo: .venv/installed
	$(BIN)/axisfold generate examples/demo/margin.py --out build/demo --name demo
	$(CC) -O2 -Ibuild/demo/c build/demo/c/*.c examples/demo/main.c -lm -pthread -o build/demo/main
	build/demo/main
	$(BIN)/python examples/demo/compare.py

test: .venv/dev-installed
	$(BIN)/axisfold generate $(CORE) --check
	$(BIN)/pytest -n auto --dist worksteal $(addprefix --ignore=,tests/pytorch tests/ports $(BUILD_TESTS)) $(ARGS)

test-builds: .venv/dev-installed
	$(BIN)/pytest -n auto --dist worksteal $(BUILD_TESTS) $(ARGS)

test-torch: build/torch/installed
	build/torch/bin/pytest -n auto --dist worksteal tests/pytorch $(ARGS)

test-oldest-torch: build/oldest-torch/installed
	build/oldest-torch/bin/pytest -n auto --dist worksteal tests/pytorch \
		--ignore=tests/pytorch/test_in_use.py $(ARGS)

# Needs the emulators and cross compilers that .ci/run installs.
test-ports: .venv/dev-installed .venv/zig-installed
	$(BIN)/pytest -n auto --dist worksteal tests/ports $(ARGS)

WASM := $(BIN)/python -m ziglang cc -target wasm32-wasi -O2 -s -mexec-model=reactor build/web/c/af.c \
	$(patsubst %,-Wl$(COMMA)--export=%,malloc af_softmax_f32 af_sum_f32 af_layer_norm_f32)
example-web: .venv/zig-installed
	$(BIN)/axisfold generate axisfold.ops --ops softmax,sum,layer_norm --dtypes f32 --languages c \
		--single-file --out build/web
	$(WASM) -msimd128 -o build/web/simd.wasm
	$(WASM) -DAF_NO_VECTOR128 -o build/web/scalar.wasm
	node examples/web/index.mjs build/web

# GGML is where ggml is installed. By default conda-forge's is fetched, which has no AVX2 code:
# it checks the results, but time against one that is built for the processor.
GGML ?= build/ggml
example-ggml: .venv/installed $(filter build/ggml,$(GGML))
	cmake -S examples/ggml -B build/ggml-example -DCMAKE_BUILD_TYPE=Release --log-level=WARNING -U 'GGML_*' \
		-DCMAKE_PREFIX_PATH="$$(cd "$(GGML)" && pwd)" -Daxisfold_DIR="$$($(BIN)/axisfold --cmake-dir)"
	cmake --build build/ggml-example
	build/ggml-example/main

# Fetches a model of 270 MB from Hugging Face.
example-decoder: .venv/decoder-installed
	$(BIN)/python examples/decoder/smollm.py $(ARGS)

# Needs an NVIDIA GPU, compute-sanitizer, and a $(PYTHON) that has axisfold[cuda], PyTorch and pytest.
SAMPLE := $(PYTHON) -m axisfold check axisfold.ops --backends cuda --dtypes f32 --ops softmax,argmax
# NVIDIA's bindings look up functions that a driver may lack, and the sanitizer would count each miss.
SANITIZE := compute-sanitizer --report-api-errors=no --error-exitcode 1
test-gpu:
	$(PYTHON) -m axisfold check axisfold.ops --backends cuda
	$(PYTHON) -m pytest tests/backends/cuda/test_on_a_gpu.py
	$(SANITIZE) --tool memcheck $(SAMPLE)
	$(SANITIZE) --tool racecheck $(SAMPLE)
	$(PYTHON) benchmarks/gpu.py

# Needs a Mac with Apple silicon, and Xcode's Metal toolchain.
test-metal: .venv/metal-installed
	$(BIN)/python tools/on_a_mac.py $(ARGS)

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

generated: .venv/installed
	$(BIN)/axisfold generate $(CORE)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev-installed: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

.venv/decoder-installed: .venv/installed
	$(BIN)/pip install --quiet --editable '.[decoder]'
	touch $@

.venv/metal-installed: .venv/installed
	$(BIN)/pip install --quiet --editable '.[metal]' "mlx; sys_platform == 'darwin'"
	touch $@

build/torch/installed: pyproject.toml
	$(PYTHON) -m venv build/torch
	build/torch/bin/pip install --quiet --no-compile --editable '.[torch]' jax pytest pytest-xdist transformers xarray
	touch $@

# PyPI's build is for the CPU alone on Arm, but takes gigabytes of CUDA on x86-64.
OLDEST_TORCH = $(shell sed -n 's/^torch = .*>=\([0-9.]*\).*/\1/p' pyproject.toml)
build/oldest-torch/installed: pyproject.toml
ifeq ($(shell uname -m),x86_64)
	micromamba create --quiet --yes --prefix "$(CURDIR)/$(@D)" --channel conda-forge \
		python=3.11 pip 'pytorch=$(OLDEST_TORCH).0=cpu_generic*'
else
	$(PYTHON) -m venv $(@D)
endif
	$(@D)/bin/pip install --quiet --no-compile --editable . torch==$(OLDEST_TORCH).0 pytest pytest-xdist
	touch $@

build/ggml:
	micromamba create --quiet --yes --prefix "$(CURDIR)/$@" --channel conda-forge 'llama.cpp=*=cpu*'

.venv/zig-installed: .venv/installed
	$(BIN)/pip install --quiet ziglang
	touch $@
