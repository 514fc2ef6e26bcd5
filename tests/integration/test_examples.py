import runpy
import sys

import pytest

import axisfold as af
from axisfold.backends.cpu.jit import default_target
from rotation import share_of
from support import ROOT, failures, gallery, run, write


@pytest.mark.parametrize("name", ["margin", "welford", "online_softmax", "entropy", "cosine"])
def test_the_gallery_agrees_with_its_references(name):
    op = gallery()[name]
    assert list(failures(op.select(["f32"]), default_target(), 4, op.reference)) == []
    assert list(failures(op.select(["f32"]), "metal-emulator", 13)) == []


@pytest.mark.parametrize("name", ["nearest", "nearest_hamming"])
def test_the_gallerys_searches_agree_with_theirs(name):
    op = gallery()[name]
    assert list(failures(op.select(), default_target(), 4, op.reference)) == []


TRANSFORMER = runpy.run_path(str(ROOT / "examples/transformer.py"))

NAMES = [name for name, value in TRANSFORMER.items() if isinstance(value, af.Op)]


@pytest.mark.parametrize("name", share_of(NAMES, 2))
def test_the_transformers_ops_agree_with_theirs(name):
    op = TRANSFORMER[name]
    assert op.reference
    assert list(failures(op.select(["f32"]), default_target(), 5, op.reference)) == []


@pytest.mark.parametrize(
    ("backend", "case"),
    [
        (default_target(), "2x1283x2,1,special,in-place,0:1,223:630,1:2"),  # within a block
        ("cuda-emulator", "1x70001x1,1,normal,strided,0:1,1756:5853,0:1"),  # before a thread's run
        ("metal-emulator", "3x70x16,1,special,strided,1:2,9:15,10:11"),  # a subnormal, unflushed
    ],
)
def test_a_scan_may_overflow_or_underflow_on_its_way(backend, case):
    af.verify(TRANSFORMER["linear_recurrence"], backends=[backend], case=case)


def test_a_users_ops_pass_mypy(tmp_path):
    wrong = write(tmp_path / "wrong.py", "import axisfold as af\naf.exp('one')\n")
    files = [ROOT / "examples/gallery.py", ROOT / "examples/engine/kernels.py", wrong]
    printed = run(
        sys.executable, "-m", "mypy", *files, cwd=tmp_path, status=1, env={"MYPYPATH": ROOT / "dsl"}
    )
    assert [line.split(":")[0] for line in printed.splitlines() if "error:" in line] == ["wrong.py"]
