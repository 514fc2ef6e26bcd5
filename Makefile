PYTHON ?= python3
BIN := .venv/bin
CORE := axisfold.ops --out generated --dtypes f32,f16,i32 \
	--ops sum,mean,min,max,prod,any,all,softmax,spatial_product

.PHONY: demo test test-gpu lint generated

demo: .venv/installed
	$(BIN)/axisfold generate examples/demo/margin.py --out build/demo --name demo
	$(CC) -O2 -Ibuild/demo/c build/demo/c/*.c examples/demo/main.c -lm -pthread -o build/demo/main
	build/demo/main
	$(BIN)/python examples/demo/compare.py

test: .venv/dev-installed
	$(BIN)/axisfold generate $(CORE) --check
	$(BIN)/pytest -n auto --dist worksteal $(ARGS)

# Needs an NVIDIA GPU, compute-sanitizer, and a $(PYTHON) that has axisfold[cuda], PyTorch and pytest.
SAMPLE := $(PYTHON) -m axisfold check axisfold.ops --backends cuda --dtypes f32 --ops softmax,argmax
test-gpu:
	$(PYTHON) -m axisfold check axisfold.ops --backends cuda
	$(PYTHON) -m pytest tests/backends/cuda/test_on_a_gpu.py
	compute-sanitizer --tool memcheck --error-exitcode 1 $(SAMPLE)
	compute-sanitizer --tool racecheck --error-exitcode 1 $(SAMPLE)
	$(PYTHON) benchmarks/gpu.py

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
