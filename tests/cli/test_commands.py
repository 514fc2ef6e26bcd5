import json
import shlex

import pytest

from support import ROOT, axisfold, write

MARGIN = ROOT / "examples/demo/margin.py"


def test_check_fails_with_a_line_that_reproduces_it(tmp_path):
    source = write(tmp_path / "my ops.py", """
        import axisfold as af

        @af.op(reference=lambda x, axis: x.min(axis))
        def peak(x):
            return af.max(x)
    """)  # fmt: skip
    printed = axisfold("check", source, "--backends", "scalar", status=1)
    assert "[1/1] peak f32" in printed
    assert "1 passed, 1 failed" in printed
    report, command = printed[printed.index("peak (f32)") :].split("Reproduce: ")
    assert "shape (1, 2, 1)" in report
    assert report in axisfold(*shlex.split(command.splitlines()[0])[1:], status=1)


def test_list_prints_signatures():
    printed = axisfold("list", "axisfold.ops")
    assert "rms_norm(x, gamma[axis], eps: float = 1e-05) -> out\n    f32 f16 bf16 f64\n" in printed
    assert "argmax(x) -> out[outside, inside]: i64" in printed


def test_show_prints_each_language():
    assert "pass 1 (top2)" in axisfold("show", MARGIN, "margin")
    assert "af_status af_margin_f32(" in axisfold("show", MARGIN, "margin", "--language", "c")
    metal = axisfold("show", MARGIN, "margin", "--language", "metal", env={"FORCE_COLOR": 1})
    assert "af_margin_f32_streamed" in metal
    assert "\x1b[" in metal


def test_show_says_what_a_scan_does_and_asks_for_an_op():
    assert "next cumsum = cumsum + x;" in axisfold("show", "cumsum", "--dtype", "f32")
    assert "name the op to show" in axisfold("show", MARGIN, status=2)


def test_bench_names_the_best_width_and_draws(tmp_path):
    options = [
        "--shapes",
        "64x100x1",
        "--unroll",
        "1,2",
        "--json",
        "--plot",
        tmp_path / "chart.png",
    ]
    printed = axisfold("bench", MARGIN, *options)
    report = json.loads(printed[printed.index("{") :])  # matplotlib may first build its font cache
    assert [each["unroll"] for each in report["results"]] == [1, 2]
    fastest = min(report["results"], key=lambda each: each["microseconds"])
    assert report["best_unroll"] == [{"op": "margin", "dtype": "f32", "unroll": fastest["unroll"]}]
    assert round(fastest["gb_per_s"] * fastest["microseconds"] * 1e3) == 64 * 101 * 4
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_bench_prints_a_table_and_refuses_a_bad_shape():
    assert "copy GB/s" in axisfold("bench", MARGIN, "--shapes", "8x8")
    assert "not a shape" in axisfold("bench", MARGIN, "--shapes", "8by8", status=2)


def test_traffic_counts_one_read():
    options = ["--ops", "margin,softmax", "--dtypes", "f32", "--shapes", "64x100x1,1x70000x1"]
    printed = axisfold("traffic", MARGIN, "axisfold.ops", *options)
    rows = [line.split() for line in printed.splitlines() if " f32 " in line]
    reads = {(op, shape): float(per_byte) for op, _, shape, _, per_byte, *_ in rows}
    assert reads == {
        ("margin", "64x100x1"): 1,
        ("margin", "1x70000x1"): pytest.approx(1, abs=0.02),  # and the partial results
        ("softmax", "64x100x1"): 1,  # three passes over a row in registers
        ("softmax", "1x70000x1"): pytest.approx(2, abs=0.02),  # too long to hold
    }


def test_traffic_lets_lines_share_inputs():
    options = ["traffic", ROOT / "tests/decoding_ops.py", "--ops=matvec", "--shapes=4x256x512x1"]
    row = axisfold(*options, "--broadcast=w:0,x:1").splitlines()[-1].split()
    assert row[2:5] == ["4x256x512x1", "1", "1.00"]
    assert "for one of w, x" in axisfold(*options, "--broadcast=y", status=2)
