"""Compares random ops' gradients with finite differences, and at ties with in-order loops.

For a long run: python tests/random_gradients.py FIRST_SEED COUNT
"""

import inspect
import operator
import sys
from random import Random

import numpy as np

import axisfold as af
from axisfold.language.graph import Level
from loops import KINDS, declared, in_order_gradient
from random_programs import LOOPS, affine, top2

UNARY = [
    *(operator.neg, abs, af.tanh, af.sigmoid, af.sin, af.cos, af.erf, af.erfc, af.floor, af.sign),
    *(lambda v, f=f: f(af.tanh(v)) for f in (af.exp, af.exp2, af.expm1)),
    *(lambda v, f=f: f(abs(v) + 0.5) for f in (af.log, af.log2, af.log1p, af.sqrt, af.rsqrt)),
    *(lambda v: v**3, lambda v: v % 0.7, lambda v: af.clip(v, -1, 0.5), lambda v: v * 3),
    *(
        lambda v: af.exp(v - af.max(v)),
        lambda v: v - af.mean(v),
        af.ops.softmax,
        af.ops.log_softmax,
    ),
]
BINARY = [
    *(operator.add, operator.sub, operator.mul, operator.mul, af.maximum, af.minimum),
    lambda a, b: a / (b * b + 0.5),
    lambda a, b: (abs(a) + 0.5) ** af.tanh(b),
    lambda a, b: af.where(a > 0.3, a, b),
    lambda a, b: af.where(a > 0.1, af.log(a), b),
]
_NARROW = [kind for kind in KINDS.values() if len(kind.identity) < 4]


@af.reduce_kind(identity=(0, 0, 0))
def moments(a, b):
    count, gap = a[0] + b[0], b[1] - a[1]
    share = b[0] / af.maximum(count, 1)
    return count, a[1] + gap * share, a[2] + b[2] + gap * share * (gap * a[0])


def _over_inside(draw, v):
    folds = [af.sum, af.sum, af.mean, af.max, af.min]
    folds += [lambda v, over: af.prod(af.tanh(v) + 0.5, over=over)]
    folds += [lambda v, over: top2(v, af.lowest, over=over)[1]]
    folds += [lambda v, over: moments(1, v, 0, over=over)[2]]
    return draw.choice(folds)(v, over=af.Inside)


def _neighbour(draw, pool):
    v, w, size = draw.choice(pool), draw.choice(pool), draw.choice([1, 2, 3, 6])
    steps = [
        lambda: af.shift(v, draw.choice([1, -2, af.count() // 2]), fill=af.mean(w)),
        lambda: af.take(v, draw.choice([af.index() ^ 1, 2, af.ops.argmax(w)]), fill=0),
        lambda: af.sum(af.cumsum(af.take(v, af.top_k(w, 2, largest=size < 3)[1]))),
        lambda: af.kth(v, draw.choice([0, af.count() // 2])),
        lambda: draw.choice([af.moving_sum, af.moving_max, af.moving_min])(v, size),
        lambda: affine.window(af.tanh(v), w, size=size)[1],
        lambda: draw.choice([af.softplus, af.ops.median, af.ops.nanstd])(v),
        lambda: af.logaddexp(v, w) + af.xlogy(v, abs(w) + 0.5),
    ]
    try:
        return draw.choice(steps)()
    except af.DefinitionError:
        return v


def _step(draw, pool, inside=None):
    v, w = draw.choice(pool[-2:]), draw.choice(pool)
    if inside and draw.random() < 0.3:
        return _over_inside(draw, v)
    order = {"reverse": draw.random() < 0.5, "exclusive": draw.random() < 0.5}
    kind = draw.choices(range(5), [25, 30, 20, 12, 6])[0]
    if kind == 0 or (kind > 1 and v.node.level < Level.ELEMENT):
        return draw.choice(UNARY[:-4] if v.node.level < Level.ELEMENT else UNARY)(v)
    if kind == 1:
        return draw.choice(BINARY)(v, w)
    if kind == 2:
        folds = [af.sum, af.mean, af.max, af.min, lambda v: af.prod(af.tanh(v) + 0.5)]
        folds += [lambda v: top2(v, af.lowest)[1], lambda v: affine(af.tanh(v), w)[1]]
        folds += [lambda v: declared(draw.choice(_NARROW), v, None)[0]]
        return draw.choice([*folds, lambda v: moments(1, v, 0)[2]])(v)
    if kind == 3:
        scans = [lambda: af.cumsum(v, **order), lambda: af.cumprod(af.tanh(v), **order)]
        scans += [lambda: af.tanh(draw.choice([af.cummax, af.cummin])(v, **order))]
        scans += [lambda: affine.scan(af.tanh(v), w, **order)[1], lambda: af.ops.logcumsumexp(v)]
        return draw.choice([*scans, lambda: moments.scan(1, v, 0, **order)[2]])()
    v = af.sum(v, over=af.Inside) if inside else v
    ranked = [af.top_k(v, min(draw.choice([2, 3]), v.node.ranks or 3))[0]]
    ranked.append(_step(draw, ranked))
    return af.sum(ranked[0] * af.cumsum(ranked[0] * ranked[1]))


def random_op(seed, inside=None):
    def function(*pool):
        draw, pool = Random(seed), [*pool[::-1]]
        for _ in range(draw.randint(1, 6)):
            has_neighbours = seed % 2 and not inside and draw.random() < 0.5
            pool.append(_neighbour(draw, pool) if has_neighbours else _step(draw, pool, inside))
        last = (
            pool[-1] * af.cast(af.index(draw.choice(LOOPS)) + 1, "f64")
            if seed % 7 == 0
            else pool[-1]
        )
        if inside:
            return last * draw.choice(pool), _over_inside(draw, draw.choice(pool))
        return last, af.top_k(pool[2] * last, 2)[0] if seed % 5 == 0 else draw.choice(pool)

    draw = Random(~seed)
    loops = [(), *(tuple(loop for loop in LOOPS if draw.random() < 0.6) for _ in "yz")]
    function.__name__ = f"random{seed}"
    function.__signature__ = inspect.Signature(
        inspect.Parameter(
            name,
            inspect.Parameter.POSITIONAL_OR_KEYWORD,
            annotation=af.Tensor[own] if own else af.Tensor,
        )
        for name, own in zip("xyz", loops, strict=True)
    )
    return af.op(["f64"], inside=inside)(function)


def agrees(seed, backend, folds_inside=False):
    """None if the op has a corner within reach of the differences, or its gradient is too large."""
    op, random = random_op(seed, (3, 5) if folds_inside else None), np.random.default_rng(seed)
    try:
        gradient = af.grad(op, ("x", "y", "z"))
    except af.DefinitionError as error:
        assert "at most" in str(error)
        return None
    shape = [(2, 5, 3), (3, 9, 1), (1, 4, 17)][seed % 3]
    shape = [(2, 5, 3), (3, 4, 5)][seed % 2] if folds_inside else shape
    shapes = [
        [n if loop in s.loops else 1 for n, loop in zip(shape, type(s.loops).ALL, strict=True)]
        for s in op.select()[0].inputs
    ]
    point, direction = ([random.normal(size=own) for own in shapes] for _ in range(2))
    if seed % 4 == 1:  # equal values move together, so the shares of a tie must add up
        values, moves = random.normal(size=(2, 3))
        drawn = [random.integers(3, size=own) for own in shapes]
        point, direction = ([each[at] for at in drawn] for each in (values, moves))
    incoming = [random.normal(size=out.shape) for out in op(*point, axis=1, backend="numpy")]

    def loss(step):
        moved = (p + step * d for p, d in zip(point, direction, strict=True))
        return sum(map(np.vdot, op(*moved, axis=1, backend="numpy"), incoming))

    ahead, behind, further = ((loss(step) - loss(0)) / step for step in (1e-6, -1e-6, 2e-6))
    if not np.allclose([behind, further], ahead, rtol=1e-3, atol=1e-3):
        return None
    found = sum(map(np.vdot, gradient(*point, *incoming, axis=1, backend=backend), direction))
    return np.isclose(found, (ahead + behind) / 2, rtol=1e-5, atol=1e-5)


def follows_its_loop(seed, backend):
    """Whether each of a custom kind's tied elements gets the share that an in-order loop gives."""
    draw, random = Random(seed), np.random.default_rng(seed)
    name = draw.choice([*KINDS])
    kind, order = KINDS[name], {"reverse": draw.random() < 0.5, "exclusive": draw.random() < 0.5}
    if draw.random() < 0.5 or name == "sorted four":  # whose scan has too wide a gradient
        order = None
    gradient = af.grad(af.op(["f32"])(lambda x: declared(kind, x, order)))
    x = random.integers(draw.randint(1, 9), size=draw.randint(4, 70)).astype("f4")
    incoming = random.integers(1, 9, (len(kind.identity), len(x) if order else 1)).astype("f4")
    want = in_order_gradient(kind, x, incoming, order)
    return np.allclose(gradient(x, *incoming, backend=backend), want, rtol=1e-4, atol=1e-5)


def verdict_on(seed):
    follows = follows_its_loop(seed, "numpy" if seed % 100 else "c")
    return follows and agrees(seed, "numpy" if seed % 9 else "c", folds_inside=seed % 11 < 4)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    verdicts = {seed: verdict_on(seed) for seed in range(first, first + count)}
    wrong = [seed for seed, verdict in verdicts.items() if verdict is not None and not verdict]
    print(f"{sum(filter(None, verdicts.values()))} agree; wrong: {wrong}")
    sys.exit(bool(wrong))
