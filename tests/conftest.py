import os

import pytest

from support import BACKENDS

pytest.register_assert_rewrite("pages")


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    """One fresh cache for all workers, unless the developer has chosen one to keep."""
    base = tmp_path_factory.getbasetemp()
    root = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ.setdefault("AXISFOLD_CACHE_DIR", str(root / "cache"))


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param
