import os

import pytest

from rotation import one_of, this_runs_seed

EMULATORS = ["metal-emulator", "cuda-emulator"]

pytest.register_assert_rewrite("pages")


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    """One fresh cache for all workers, unless the developer has chosen one to keep."""
    base = tmp_path_factory.getbasetemp()
    root = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ.setdefault("AXISFOLD_CACHE_DIR", str(root / "cache"))


def pytest_generate_tests(metafunc):
    """Metal and CUDA share their loops, so each file takes one emulator, by turns."""
    if "backend" in metafunc.fixturenames and not _names_its_own_backends(metafunc):
        emulator = one_of(EMULATORS, metafunc.definition.path.name, this_runs_seed())
        metafunc.parametrize("backend", ["c", "numpy", emulator])


def _names_its_own_backends(metafunc):
    marks = metafunc.definition.iter_markers("parametrize")
    return any("backend" in mark.args[0] for mark in marks)
