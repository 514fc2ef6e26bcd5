import re

import pytest

from support import AXISFOLD, ENGINES, generate, run, write

OPS = """
    import axisfold as af

    @af.op(packed=True)
    def centred(x, gain: af.Tensor[af.Axis], shift: float = 1.0, flip: bool = False):
        return af.where(flip, -x, x) * gain + shift - af.max(x), af.ops.argmax(x)
"""


def generated(tmp_path, *options):
    options = ["--languages", "c", "--targets", "scalar", "--self-test", *options]
    return generate(write(tmp_path / "mine.py", OPS), tmp_path, *options)


def self_test(folder, *inputs, status=0):
    build = ["cc", *ENGINES, f"-I{folder}/c", *inputs, folder / "test/af_self_test.c"]
    run(*build, "-lm", "-pthread", "-o", folder / "a.out")
    return run(folder / "a.out", status=status)


def test_a_fault_in_any_entry_point_fails_it_and_is_named(tmp_path):
    sources = generated(tmp_path)
    assert self_test(tmp_path, *sources).endswith(" passed, 0 failed\n")
    library = tmp_path / "c/af.c"
    right = library.read_text()
    for entry, old, new in [
        ("strided", "inside, strides)", "inside, strides[0] ? NULL : strides)"),
        ("nd", "axes, strides)", "axes, strides[0] ? NULL : strides)"),
        ("c4", "order, 4)", "order ? AF_C4_BATCH : AF_C4_BLOCK, 4)"),
        ("packed", "order, width)", "order, width / 2)"),
    ]:
        broken, count = re.subn(re.escape(old).replace(r"\ ", r"\s+"), new, right)
        assert count == 1
        library.write_text(broken)
        printed = self_test(tmp_path, *sources, status=1)
        assert set(re.findall(r"FAILED test_centred_f32_\d, (\w+):", printed)) == {entry}


BLOCKS = """
    import axisfold as af

    @af.op(["i8"], inside=16)
    def nearest(w, x: af.Tensor[af.Inside]):
        dot = af.sum(af.cast(w, "i32") * af.cast(x, "i32"), over=af.Inside)
        return dot, af.top_k(dot, 2)[1], af.max(w)
"""


def test_results_that_lack_the_inside(tmp_path):
    source = write(tmp_path / "blocks.py", BLOCKS)
    assert "out0[outside, axis]: i32, out1[outside, 2]: i32" in run(AXISFOLD, "list", source)
    options = ["--languages", "c", "--targets", "scalar", "--self-test", "--single-file"]
    assert self_test(tmp_path, *generate(source, tmp_path, *options)).endswith(" 0 failed\n")


@pytest.mark.parametrize(("entries", "inside"), [("plain", "1"), ("nd,c4", "3,512")])
def test_it_calls_only_what_was_generated(entries, inside, tmp_path):
    sources = generated(tmp_path, "--single-file", "--entries", entries, "--inside", inside)
    assert re.fullmatch(r"[56] passed, 0 failed\n", self_test(tmp_path, *sources))
    text = (tmp_path / "test/af_self_test.c").read_text()
    assert re.findall(r"case ENTRY_(\w+)", text) == entries.upper().split(",")
    assert set(re.findall(r"\{\d+, \d+, (\d+)\}, true", text)) == set(inside.split(","))
