"""Draws integer terms like those of block formats, which C sums in bytes if it can prove them."""

import operator

import axisfold as af


def _wide(v):
    return af.cast(v, "i32")


def _table(draw, index):
    low, high = draw.choice([(-128, 127), (-127, 127), (-12, 12), (0, 255), (-200, 200)])
    entries = [low, high, *(draw.randint(low, high) for _ in range(draw.choice([1, 2, 14, 18])))]
    dtype = "i16" if high == 200 else "u8" if high == 255 else "i8"
    return af.table(draw.sample(entries, len(entries)), dtype)[index]


def _bits_of(draw, word):
    place = af.index(af.Inside)
    count = draw.choice([place, place // 2, place % 8 * 2, place + 12, 31 - place, 3])
    word = af.cast(word, draw.choice(["i32", "i32", "u32"]))
    shift = draw.choice([operator.rshift, operator.rshift, operator.lshift])
    moved = shift(word, af.cast(count, word.dtype))
    return moved & draw.choice([1, 1, 3, 16, 129])


def _factor(draw, blocks, word, depth):
    if not depth:
        return draw.choice(blocks)
    v, w = (_factor(draw, blocks, word, each) for each in (depth - 1, draw.randrange(depth)))
    w, count = af.cast(w, v.dtype), draw.choice([1, 2, 4, 4, 6, 7, 8, 9])
    small = draw.choice([1, 3, 8, 15, 16, 63, 100, 127])
    return draw.choice(
        [
            *[lambda: v & small, lambda: v >> count, lambda: _wide(v) - small] * 2,
            lambda: v << count,
            lambda: (_wide(v) << count) >> draw.choice([count, 24]),
            lambda: draw.choice([operator.or_, operator.xor, operator.and_])(v, w),
            lambda: draw.choice([operator.add, operator.sub, operator.mul])(v, w),
            lambda: draw.choice([af.minimum, af.maximum])(v, draw.choice([w, small])),
            lambda: af.maximum(_wide(v), -127),
            lambda: draw.choice([abs, operator.neg, operator.invert, af.popcount, af.sign])(v),
            lambda: af.cast(v, draw.choice(["u8", "i8", "i16", "u16", "u32", "i32"])),
            lambda: af.where(draw.choice([v > w, v == small, word > 3, v <= small]), v, w),
            lambda: _wide(draw.choice([af.maximum, operator.xor])(v < w, w > small)),
            lambda: af.where(af.table([True, False, True], "bool")[v & 3], v, w),
            lambda: _table(draw, draw.choice([v, v & 15, v & 3])),
            lambda: _wide(v & 15) | _wide(_bits_of(draw, word)) << draw.choice([0, 4]),
            lambda: _wide(v) - _wide(word),
            lambda: v ^ af.cast(word, v.dtype),
            lambda: _wide(v) >> af.index(af.Inside) % 2 * 4 & 15,
            lambda: _wide(v & 7) + _wide(af.index(af.Inside) % 5),
            lambda: _wide(v & 7) + af.count(af.Inside),
        ]
    )()


def byte_term(draw, first, second, word, shift):
    """Of two blocks of bytes, an integer that is constant along inside, and a scalar."""
    word = draw.choice([word, word, word, af.max(word), af.max(second, over=af.Inside)])
    a, b, c = (
        _wide(_factor(draw, blocks, word, draw.choice([0, 1, 1, 2, 3])))
        for blocks in ([first], [second], [first, second])
    )
    return draw.choice(
        [a * b, a * b, a * b - c * b, (a - b) ** 2, c, (a + shift) * b * _wide(word)]
    )
