"""Draws ops from the whole language, and compares the backends on them.

For a long run: python tests/random_programs.py FIRST_SEED COUNT
Of every five seeds, one folds over inside, and two have takes, windows and kth.
"""

import inspect
import operator
import random
import sys
from functools import partial
from typing import Annotated

import numpy as np

import axisfold as af
from axisfold.backends.cpu.jit import runnable_targets
from axisfold.backends.metal.library import Metal
from axisfold.language.dtypes import find_dtype
from axisfold.language.graph import Level
from axisfold.verification.cases import LAYOUTS, LONG_BLOCKS, Case
from axisfold.verification.subjects import prepare
from axisfold.verification.trial import Trial
from axisfold.verification.values import KINDS, sample
from axisfold.verification.verify import check_program
from axisfold.verification.views import VIEWS
from hostile_names import hostile_names
from random_bytes import byte_term

FLOATS = ["f32", "f32", "f32", "f16", "bf16", "f64"]
INTEGERS = ["i32", "i32", "i64", "u32", "i16", "u16", "u8", "i8"]
DTYPES = [*FLOATS, *INTEGERS, "bool"]
LOOPS = [af.Outside, af.Axis, af.Inside]
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
BITS = [operator.and_, operator.or_, operator.xor]
ARITHMETIC = [operator.add, operator.sub, operator.mul, af.maximum, af.minimum]
DIVISIONS = [operator.floordiv, operator.mod]
BINARY = {
    "float": [*ARITHMETIC * 3, *[operator.truediv] * 4, *DIVISIONS],
    "int": [*ARITHMETIC, *BITS, *DIVISIONS, operator.lshift, operator.rshift],
    "bool": [*BITS, af.maximum, af.minimum],
}
INSIDES = [1, 2, 3, 16, 21, 32, 48, 64, 200, (2, 21), (3, 64), (16, 32)]
BYTE_INSIDES = [16, 16, 32, 32, 48, 64, 256, (16, 32), (16, 48)]
COUNTED = [af.Axis, *LOOPS]
UNARY = {
    "float": [
        *(operator.neg, abs, af.exp, af.log, af.log1p, af.sqrt, af.rsqrt, af.tanh, af.floor),
        *(af.round, af.isnan, af.isinf, lambda v: v**2, lambda v: abs(v) ** 1.5),
        *(af.exp2, af.expm1, af.log2, af.erf, af.erfc, af.sin, af.cos, af.sigmoid, af.trunc),
        *(af.ceil, af.sign, lambda v: af.exp(v - af.max(v))),
    ],
    "int": [operator.neg, abs, operator.invert, af.sign, af.popcount, lambda v: v**3],
    "bool": [operator.invert],
}


@af.reduce_kind(identity=(af.lowest, af.lowest))
def top2(a, b):
    loser = af.minimum(a[0], b[0])
    return af.maximum(a[0], b[0]), af.maximum(loser, af.maximum(a[1], b[1]))


@af.reduce_kind(identity=(0, af.lowest, False))
def mixed(a, b):
    return a[0] + b[0], af.maximum(a[1], b[1]), a[2] ^ b[2]


@af.reduce_kind(identity=(1, 0), commutative=False)
def affine(a, b):
    return a[0] * b[0], a[1] * b[0] + b[1]


@af.reduce_kind(identity=(0, False), commutative=False)
def latest(a, b):
    return af.where(b[1], b[0], a[0]), a[1] | b[1]


def _summable(v):
    """A narrow product needs a cast before it is summed."""
    try:
        af.sum(v)
    except af.DefinitionError:
        return af.cast(v, "i32")
    return v


def _scan(draw, v):
    order = {"reverse": draw.random() < 0.4, "exclusive": draw.random() < 0.4}
    if v.dtype == "bool":
        return draw.choice([af.cummin, af.cummax, af.cumsum])(v, **order)
    v, whole = _summable(v), af.cast(v, "i32")
    return draw.choice(
        [
            *(
                partial(scan, v)
                for scan in (af.cumsum, af.cumsum, af.cumprod, af.cummin, af.cummax)
            ),
            lambda **order: draw.choice(top2.scan(v, af.lowest, **order)),
            lambda **order: affine.scan(whole | 1, whole, **order)[1],
            lambda **order: latest.scan(af.where(v > 0, v, 0), v > 0, **order)[0],
        ]
    )(**order)


def _window(draw, v, size):
    size = draw.choice([size, size, 1, 2, 3, 8, 21, 100, 1024])
    if v.dtype == "bool":
        return draw.choice([af.moving_min, af.moving_max, af.moving_sum])(v, size)
    v, whole = _summable(v), af.cast(v, "i32")
    return draw.choice(
        [
            *(partial(fold, v) for fold in (af.moving_sum, af.moving_min, af.moving_max)),
            lambda size: draw.choice(top2.window(v, af.lowest, size=size)),
            lambda size: affine.window(whole | 1, whole, size=size)[1],
        ]
    )(size=size)


def _neighbour(draw, pool, shift, k):
    """A take, a window or a kth, where the language allows one."""
    v = draw.choice(pool)
    place = af.cast(draw.choice(pool), draw.choice(INTEGERS))
    places = [af.index() ^ 1, af.count() - 1 - af.index(), place, place % 7, shift]
    steps = [
        lambda: af.take(v, draw.choice(places), draw.choice([None, True])),
        lambda: af.shift(v, draw.choice([1, -1, 3, -9, shift, af.count() // 2])),
        lambda: af.kth(v, draw.choice([0, 2, shift, af.count() // 2, af.sum(v > 0)])),
        lambda: _window(draw, v, af.clip(k, 1, 9)),
    ]
    try:
        return draw.choice(steps)()
    except af.DefinitionError:
        return v


def _ranked(draw, pool, scale, shift, k, can_take=True):
    """A few steps along a top-k's axis. Returns the last."""
    v = draw.choice([each for each in pool if each.node.level == Level.ELEMENT])
    v = af.cast(v, "i32") if v.dtype == "bool" else v
    ranked = [*af.top_k(v, draw.choice([k, k, 1, 2, 5]), largest=draw.random() < 0.7)]
    if draw.random() < 0.3 and can_take:
        ranked.append(af.take(pool[0], ranked[1]))
    own = [each for each in pool if each.node.level <= Level.LINE][-1:] + ranked
    for _ in range(draw.randint(0, 3)):
        own.append(_step(draw, own, scale, shift, has_index=False))
    return draw.choice(own[-2:])


def _fold(draw, v, has_index):
    if v.dtype == "bool":
        return draw.choice([af.any, af.all, af.min, af.max, af.sum])(v)
    return draw.choice(
        [
            *(af.sum, af.sum, af.prod, af.min, af.max, af.mean, af.any, af.all),
            lambda v: draw.choice(top2(v, af.lowest)),
            lambda v: draw.choice(mixed(af.cast(v, "i64"), v, v > 0)),
            lambda v: affine(af.cast(v, "i32") | 1, af.cast(v, "i32"))[1],
            *[lambda v: draw.choice([af.ops.argmax, af.ops.argmin])(v)] * has_index,
        ]
    )(_summable(v))


def _inner(draw, v):
    if v.dtype == "bool":
        return draw.choice([af.any, af.all, af.min, af.max, af.sum])(v, over=af.Inside)
    return draw.choice(
        [
            *(af.sum, af.sum, af.sum, af.prod, af.min, af.max, af.mean, af.any),
            lambda v, over: draw.choice(top2(v, af.lowest, over=over)),
            lambda v, over: draw.choice(mixed(af.cast(v, "i64"), v, v > 0, over=over)),
        ]
    )(_summable(v), over=af.Inside)


def _block_step(draw, pool, scale, shift):
    v, w = draw.choice(pool[-3:]), af.cast(draw.choice(pool), "f32")
    match draw.choices(range(5), [5, 2, 2, 1, 10])[0]:
        case 0:
            varying = [each for each in pool if each.node.varies_inside]
            return _inner(draw, draw.choice(varying[-2:] if draw.random() < 0.6 else pool))
        case 1:
            return _inner(draw, af.cast(v, "f32") * w)
        case 2:
            return _fold(draw, v, has_index=True)
        case 3:  # a pass that only some lines need
            return af.where(af.max(v) > 1, af.sum(af.tanh(w - af.max(w))), w)
    return _step(draw, pool, scale, shift)


def _partner(draw, v, pool, scale, shift):
    kind = v.dtype.kind
    if kind != "bool" and draw.random() < 0.35:
        literals = [0, 1, 2, 3, 7, 100, *([0.5, -1.25, 1e-3] if kind == "float" else [])]
        weak = [
            shift,
            af.count(draw.choice(COUNTED)),
            *([scale, scale * shift + 1] if kind == "float" else []),
        ]
        return draw.choice(literals if draw.random() < 0.6 else weak)
    other = draw.choice(pool)
    return other if other.dtype == v.dtype else af.cast(other, v.dtype)


def _cancelling(draw, v, w):
    """A result that plain evaluation gets exactly, ahead of what would magnify an error."""
    top = draw.choice([af.max, af.min])(v)
    exact = draw.choice(
        [
            lambda: v * w - w * v,
            lambda: v * w - top * w,
            lambda: v * w - af.max(v * w),
            lambda: 1 - v / top,
            lambda: v / af.max(abs(v)) - 1,
            lambda: v * v - top * top,
            lambda: (v + w) - v,
            lambda: v * w / w - v,
        ]
    )()
    return draw.choice([operator.pos, af.sqrt, af.exp, af.log, lambda d: 1 / d, lambda d: d == 0])(
        exact
    )


def _step(draw, pool, scale, shift, has_index=True):
    v = draw.choice(pool[-3:] if draw.random() < 0.7 else pool)
    pair = [v, _partner(draw, v, pool, scale, shift)]
    if v.dtype.is_float and draw.random() < 0.2:
        return _cancelling(draw, *pair)
    draw.shuffle(pair)
    match draw.choices(range(9), [30, 14, 18, 6, 8, 10, 4 * has_index, 3, 12])[0]:
        case 0:
            return draw.choice(BINARY[v.dtype.kind])(*pair)
        case 1:
            return draw.choice(UNARY[v.dtype.kind])(v)
        case 2:
            return _fold(draw, v, has_index)
        case 3:
            return draw.choice(COMPARISONS)(*pair)
        case 4:
            return af.where(draw.choice(pool), *pair)
        case 5 if v.dtype != "bool" and not v.dtype.weak and draw.random() < 0.3:
            twins = [each for each in FLOATS + INTEGERS if find_dtype(each).size == v.dtype.size]
            return af.bitcast(v, draw.choice(twins))
        case 5:
            return af.cast(v, draw.choice(DTYPES))
        case 6 if draw.random() < 0.5:
            bound = draw.choice([20, shift, af.index(af.Outside) * 9, af.count() // 2])
            return af.where(draw.choice(COMPARISONS)(af.index(), bound), v, af.max(v))
        case 6:
            return af.index(draw.choice(COUNTED))
        case 8 if has_index or v.node.level == Level.ELEMENT:
            return _scan(draw, v)
    size, dtype = draw.choice([1, 5, 40, 256, 300]), draw.choice(DTYPES)
    if draw.random() < 0.5:
        table = af.table(size, lambda i: (i * 7 % 11) * scale - shift, dtype)
    else:
        kind, shape = draw.choice(["wide", "special"]), (size, 1, 1)
        values = sample(kind, np.random.default_rng(size), shape, find_dtype(dtype))
        table = af.table(values.ravel(), dtype)
    return table[v if v.dtype.is_integer else af.cast(v, "i32")]


def _named(names, values):
    """Holds the values in variables of these names, as an op's own function would."""
    scope = {}
    exec(f"def hold(values): {', '.join(names)}, = values", scope)
    scope["hold"](map(af.Tensor, [value.node for value in values]))


def _tensor(draw):
    loops = tuple(loop for loop in LOOPS if draw.random() < 0.6)
    tensor = af.Tensor[loops] if loops else af.Tensor
    return Annotated[tensor, draw.choice(DTYPES)] if draw.random() < 0.4 else tensor


def _declared(function, seed, names, tensors):
    function.__name__ = f"random{seed}"
    function.__signature__ = inspect.Signature(
        inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=annotation)
        for name, annotation in zip(names, [af.Tensor, *tensors, float, int, int], strict=False)
    )
    return function


def _block_op(seed, draw, names):
    in_bytes, is_one_fold = draw.random() < 0.4, draw.random() < 0.35
    tensors = [_tensor(draw) for _ in range(draw.choice([0, 1, 2, 3]))]
    if in_bytes:
        blocks = [af.Tensor, af.Tensor[af.Inside], *(af.Tensor[v, af.Inside] for v in LOOPS[:2])]
        words = [af.Tensor[af.Outside, af.Axis], af.Tensor[af.Axis], af.Tensor[af.Outside]]
        tensors = [
            Annotated[draw.choice(blocks), draw.choice(["i8", "i8", "u8"])],
            Annotated[draw.choice(words), draw.choice(INTEGERS)],
        ]

    def function(*arguments):
        *pool, scale, shift, k = arguments
        terms = [byte_term(draw, *pool, shift) for _ in range(3 * in_bytes)]
        sums = [af.sum(term, over=af.Inside) for term in terms]
        pool += sums
        for _ in range(draw.randint(0, 2) if in_bytes or is_one_fold else draw.randint(2, 9)):
            pool.append(_block_step(draw, pool, scale, shift))
        _named(names[: -len(pool) - 1 : -1], pool)
        last = _inner(draw, pool[-1]) if pool[-1].node.varies_inside else pool[-1]
        if is_one_fold:
            return [_fold(draw, last, has_index=True), *map(af.sum, sums)]
        results = [last, *sums, *draw.sample(pool, draw.choice([0, 1, 2]))]
        if draw.random() < 0.2 and last.node.level == Level.ELEMENT:
            results.append(_ranked(draw, [last], scale, shift, k, can_take=False))
        return results

    inside = draw.choice(BYTE_INSIDES if in_bytes else INSIDES)
    dtype = draw.choice(["u8", "i8"] if in_bytes else DTYPES)
    return af.op([dtype], inside=inside)(_declared(function, seed, names, tensors))


def random_op(seed):
    draw, names = random.Random(seed), hostile_names(random.Random(f"names {seed}"), 20)
    while seed % 5 == 4:
        try:
            op = _block_op(seed, draw, names)
        except af.DefinitionError as error:
            if "over all of inside" not in str(error):
                raise
        else:
            if op.select()[0].folds_inside:
                return op
    tensors = [_tensor(draw) for _ in range(draw.choice([0, 0, 1, 1, 2]))]

    def function(*arguments):
        *pool, scale, shift, k = arguments
        ranked = []
        for _ in range(draw.randint(1, 10)):
            if draw.random() < 0.06 and len(ranked) < 2:
                ranked.append(_ranked(draw, pool, scale, shift, k))
                pool.append(af.max(ranked[-1]) if ranked[-1].node.ranks else ranked[-1])
            elif seed % 5 in (1, 2) and draw.random() < 0.35:
                pool.append(_neighbour(draw, pool, shift, k))
            else:
                pool.append(_step(draw, pool, scale, shift))
        _named(names[: -len(pool) - 1 : -1], pool)
        if draw.random() < 0.1:
            af.require(af.count() != 3, "three is unlucky")
        return (pool[-1], *draw.sample(pool, draw.choice([0, 0, 1, 2])), *ranked[:1])

    _declared(function, seed, names, tensors)
    unroll = draw.choice([None, None, None, 1, 2, 3, 5])
    return af.op([draw.choice(DTYPES)], unroll, packed=draw.random() < 0.3)(function)


def _block_case(draw, inside):
    lines, blocks = draw.choices(
        [
            (draw.randint(1, 20), draw.randint(0, 40)),
            (draw.randint(81, 170), draw.randint(1, 4)),
            (draw.randint(1, 3), draw.randint(200, 600)),
            (draw.randint(1, 2), LONG_BLOCKS + draw.randint(0, 9000) * (inside <= 16)),
        ],
        [6, 2, 1, 1],
    )[0]
    layout = draw.choice([*LAYOUTS[:3], *VIEWS])
    return Case((lines, blocks, inside), 1, draw.choice(list(KINDS)), layout)


def random_case(draw, program):
    if program.folds_inside:
        return _block_case(draw, draw.choice(program.inside))

    def extent():
        return draw.choice([1, 1, draw.randint(1, 5), draw.randint(1, 20), draw.randint(0, 70)])

    shape = [extent(), extent(), extent()]
    shape[draw.randrange(3)] = draw.choice([extent(), draw.randint(1, 70), draw.randint(1, 300)])
    if draw.random() < 0.12:
        inside = draw.choice([1, 1, 2, 3, draw.randint(4, 15)])
        shape = [draw.randint(1, 2), draw.randint(3000, 14000) // inside, inside]
    layout = draw.choice(LAYOUTS if program.packed else LAYOUTS[:3])
    axis = 1 if layout in LAYOUTS[:3] else draw.randrange(3)
    return Case(tuple(shape), axis, draw.choice(list(KINDS)), layout)


def scattered(array, draw):
    """The same values, in memory of another order, with gaps and reversals."""
    order = draw.sample(range(array.ndim), array.ndim)
    steps = [draw.choice([1, 1, 1, -1, 2]) for _ in order]
    memory = np.zeros([array.shape[d] * abs(steps[d]) for d in order], array.dtype)
    view = memory.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
    view[...] = array
    return view


def on_views(run, draw):
    def run_on_views(call):
        if call.packing:
            return run(call)
        targets = call.outputs
        call.inputs, call.outputs = (
            [scattered(a, draw) for a in t] for t in (call.inputs, targets)
        )
        run(call)
        for target, view in zip(targets, call.outputs, strict=True):
            target[...] = view

    return run_on_views


def failures(seeds, subject):
    """A batch shares one compilation."""
    programs = [random_op(seed).select()[0] for seed in seeds]
    runs = prepare(programs, subject)
    assert len(runs) == sum(subject != "metal-emulator" or Metal().supports(p) for p in programs)
    for program, run in runs.items():
        draw = random.Random(program.name)
        for name, each in {subject: run, f"{subject}, views": on_views(run, draw)}.items():
            cases = [random_case(draw, program) for _ in range(4)]
            while Trial(program, cases[0], {}).is_refused or 0 in cases[0].shape:
                cases[0] = random_case(draw, program)
            (outcome,) = check_program(program, {name: each}, None, cases, {})
            if outcome.failure:
                yield f"{outcome.explain()}\n  case {outcome.failure[0].case}"


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    targets, has_failed = runnable_targets(), False
    for batch, start in enumerate(range(first, first + count, 20)):
        target = targets[batch % len(targets)]
        found = [*failures(range(start, start + 20), target)]
        found += failures(range(start + 3, start + 5), "metal-emulator")
        found += failures(range(start + 8, start + 10), "cuda-emulator")
        print(
            f"seeds {start} to {start + 19}: {len(found)} failure(s)", *found, sep="\n", flush=True
        )
        has_failed |= bool(found)
    sys.exit(has_failed)
