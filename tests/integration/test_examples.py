import sys

import pytest

import axisfold as af
from axisfold.backends.cpu.jit import default_target
from support import ROOT, gallery, run, write


@pytest.mark.parametrize("name", ["margin", "welford", "online_softmax", "entropy", "cosine"])
def test_the_gallery_agrees_with_its_references(name):
    af.verify(gallery()[name], dtypes=["f32"], backends=[default_target(), "metal-emulator"])


def test_a_users_ops_pass_mypy(tmp_path):
    wrong = write(tmp_path / "wrong.py", "import axisfold as af\naf.exp('one')\n")
    files = [ROOT / "examples/gallery.py", ROOT / "examples/engine/kernels.py", wrong]
    printed = run(
        sys.executable, "-m", "mypy", *files, cwd=tmp_path, status=1, env={"MYPYPATH": ROOT / "dsl"}
    )
    assert [line.split(":")[0] for line in printed.splitlines() if "error:" in line] == ["wrong.py"]
