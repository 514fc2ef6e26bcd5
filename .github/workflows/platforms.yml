name: platforms
on: [push, pull_request, workflow_dispatch]

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 120
    defaults:
      run:
        shell: bash
    env:
      CI: "" # so that a test which lacks a tool is skipped
      MTL_DEBUG_LAYER: "1" # Metal checks each call of its API
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install --editable '.[dev,metal]'

      - name: The C compiler's own kernels pass their self-test
        run: |
          cmake -S tests/ports -B build/self-test -Daxisfold_DIR="$(axisfold --cmake-dir)"
          cmake --build build/self-test --config Release
          ctest --test-dir build/self-test -C Release --output-on-failure

      - name: Tests
        if: runner.os != 'Windows' && !cancelled()
        run: pytest -n auto --ignore tests/pytorch --ignore tests/ports

      - name: Tests that compile nothing
        if: runner.os == 'Windows' && !cancelled()
        run: pytest -n auto tests/language tests/ops tests/gradients -k "numpy and not scipy"

      # A hosted runner's virtual GPU may be of too old a family.
      - name: Metal
        if: runner.os == 'macOS' && !cancelled()
        run: |
          xcrun metal --version || xcodebuild -downloadComponent MetalToolchain
          make test-metal ARGS=--gpu-optional
