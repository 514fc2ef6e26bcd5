"""The verifier can fail: it catches each fault that is planted in generated code."""

import random
import re

import pytest

import axisfold as af
from axisfold.backends.cpu import jit
from axisfold.backends.metal.library import Metal
from axisfold.language.graph import Level, rewrite, with_args
from axisfold.lowering import rules
from axisfold.lowering.nodes import make
from rotation import current_seed, one_of
from support import gallery

BODIES = {
    "sum": lambda x: af.ops.sum(x),
    "var": lambda x: af.ops.var(x),
    "softmax": lambda x: af.ops.softmax(x),
    "layer_norm": lambda x, g, b: af.ops.layer_norm(x, g, b),
    "argmax": lambda x: af.ops.argmax(x),
    "welford": lambda x: gallery()["welford"](x),
}
# A pattern, what it becomes, and the ops in which any one such change is a fault.
FAULTS = {
    "wrong_identity": (
        r"((?:_identity\d\(void\) \{\s+return \(\w+\)\{\s*|s\[k\] = )splat_f32\()[^)]+",
        r"\g<1>0.001f",
        "sum softmax argmax welford",
    ),
    "dropped_tail": (
        r"if \(count % LANES\) \{",
        "if (count % LANES > 1) {",
        "softmax layer_norm argmax",
    ),
    "dropped_columns": (r"; column < lines;", "; column + 1 < lines;", "sum softmax welford"),
    "swapped_merge": (r"(_merge\d)\(evens, odds", r"\1(evens, evens", "sum softmax argmax welford"),
    "half_swapped_merge": (r"(select_i32\(\w+, \w+\(a\.\w+, b\.\w+\), )b\.", r"\1a.", "argmax"),
    "skipped_store": (r"(store_\w+\((?!kept).*), n\);", r"\1, n - (n == 3));", "sum var argmax"),
    "scaled": (
        r"(store_f32\((?:out\w*|AF_ROW\(.*?\)), )(.*), n\);",
        r"\1(\2) * 1.00001f, n);",
        "sum var softmax layer_norm welford",
    ),
}


def named(name, body):
    """A name of its own keeps a faulty kernel apart in the cache."""
    body.__name__ = name
    return af.op()(body)


def plant(monkeypatch, pattern, replacement, seed):
    op_files = jit.op_files

    def edited(*arguments, **options):
        files = op_files(*arguments, **options)
        helpers, declaration, kernels = files["af.c"].partition(f"/* {arguments[0][0].name}")
        assert declaration
        site = random.Random(seed).choice(list(re.finditer(pattern, kernels)))
        text = kernels[: site.start()] + site.expand(replacement) + kernels[site.end() :]
        return files | {"af.c": helpers + declaration + text}

    monkeypatch.setattr(jit, "op_files", edited)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_the_c(fault, monkeypatch):
    *edit, ops = FAULTS[fault]
    op = one_of(ops.split(), fault, current_seed())
    plant(monkeypatch, *edit, seed=fault + op)
    with pytest.raises(af.VerificationError, match=r"as declared gives|unwritten"):
        af.verify(named(f"{fault}_{op}", BODIES[op]), backends=[jit.default_target()])


BLOCK_OPS = {
    "floats": (["f32"], 21, lambda x, y: af.sum(af.sum(x * y, over=af.Inside))),
    "bytes": (
        ["i8"],
        16,
        lambda x, y: af.sum(af.sum(af.cast(x, "i32") * af.cast(y, "i32"), over=af.Inside)),
    ),
}
BLOCK_FAULTS = {
    "dropped_rest": ("floats", r"first_lanes\(21 % LANES\)", "first_lanes(20 % LANES)"),
    "scaled_block": ("floats", r"return blocks\[0\];", "return blocks[0] * 1.00001f;"),
    "even_places": ("floats", r"x_places\[r\]", "x_places[1] * (ptrdiff_t)r"),
    "lost_lowest_byte": ("bytes", r"(dot_signed\([^,]+, )(\w+)", r"\1\2 - (vbytes)(\2 == 128)"),
}


@pytest.mark.parametrize("fault", BLOCK_FAULTS)
def test_a_fault_in_a_fold_over_inside(fault, monkeypatch):
    op, *edit = BLOCK_FAULTS[fault]
    dtypes, inside, body = BLOCK_OPS[op]
    plant(monkeypatch, *edit, seed=0)
    body.__name__ = fault
    with pytest.raises(af.VerificationError, match="as declared gives"):
        af.verify(af.op(dtypes, inside=inside)(body), backends=[jit.default_target()])


def test_a_sum_in_one_running_total(monkeypatch):
    rows = r"(?s)(_rows\(af_tile \*tile\) \{\n).*?\n\}\n"
    plain = r"""\1 for (size_t row = 0; row < tile->lines; row++) {
        float total = 0, room[128] = {0};
        for (bool more = af_first_chunk(tile, &sequential_f32_sweep1, room); more;) {
            for (size_t i = 0; i < tile->count; i++) total += AF_ROW(float, 0, row)[i];
            more = af_next_chunk(tile);
        }
        *AF_ROW(float, 1, row) = total;
    }}
    """
    plant(monkeypatch, rows, plain, seed=0)
    with pytest.raises(af.VerificationError, match="as declared gives"):
        af.verify(named("sequential", BODIES["sum"]), backends=["scalar"])


def test_an_element_that_could_be_anything_must_still_be_written(monkeypatch):
    plant(monkeypatch, r"store_f32\((.*), n\);", r"(void)n;", seed=0)
    noise = named("unwritten", lambda x: 1 / af.sum(x - af.mean(x)))
    with pytest.raises(af.VerificationError, match="unwritten"):
        af.verify(noise, backends=["scalar"], case="3x70x1,1,normal,dense")


@pytest.mark.parametrize("function", [af.exp, af.exp2, af.erfc])
def test_a_function_that_flushes_a_small_result(function, monkeypatch):
    flushing = r"store_f32(\1, (\2) < 0x1p-126f ? 0 : (\2), n);"
    plant(monkeypatch, r"store_f32\((out_), (.*), n\);", flushing, seed=0)
    flushes = named(f"flushing_{function.__name__}", lambda x: function(x))
    with pytest.raises(af.VerificationError, match="as declared gives"):
        af.verify(flushes, backends=["scalar"])


def by_reciprocal(old, args):
    if old.op == "div" and args[1].level < old.level == Level.ELEMENT:
        return make("mul", args[0], make("div", 1, args[1]))
    return with_args(old, args)


def fused(old, args):
    if old.op == "sub" and args[0].op == "mul":
        return make("fma", *args[0].args, make("neg", args[1]))
    return with_args(old, args)


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        (by_reciprocal, lambda x: x / af.max(abs(x))),
        (by_reciprocal, lambda x: af.sqrt(1 - x / af.max(x))),
        (
            fused,
            lambda x, s=0.3: af.ops.softmax(x * s - af.max(x) * s) + af.exp(x * s - af.max(x) * s),
        ),
    ],
)
def test_a_rewrite_that_changes_a_result(rule, body, monkeypatch):
    optimise = rules.optimise
    monkeypatch.setattr(rules, "optimise", lambda *given: rewrite(optimise(*given), rule))
    with pytest.raises(af.VerificationError, match="as declared gives"):
        af.verify(named(rule.__name__, body), backends=[jit.default_target()])


def test_a_product_that_metal_may_fuse(monkeypatch):
    source = Metal.listing
    bare = r"\bmul\((x_), ([\w.>-]+)\)", r"\1 * \2"

    def fusable(*given):
        return re.sub(*bare, source(*given)).replace("#pragma clang fp contract(off)", "")

    monkeypatch.setattr(Metal, "listing", fusable)
    shifted = named("fusable", lambda x, s=0.3: x * s - af.max(x * s))
    with pytest.raises(af.VerificationError, match="as declared gives"):
        af.verify(shifted, backends=["metal-emulator"])
