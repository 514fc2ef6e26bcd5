"""The shapes, values and layouts that an op is checked on."""

import itertools
import math
import re
import zlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from axisfold.calling.geometry import Geometry
from axisfold.calling.packed import ORDERS, WIDTHS, Packing
from axisfold.errors import ArgumentError
from axisfold.language.primitives import Array
from axisfold.language.program import Program
from axisfold.verification.values import KINDS, sample, sample_blocks
from axisfold.verification.views import VIEWS, broadcast_dimension

PACKINGS = {
    order + str(width) * (width != 4): Packing(order, width) for width in WIDTHS for order in ORDERS
}
LAYOUTS = ("dense", "strided", "in-place", *PACKINGS)
EXTREME = ("huge", "tiny")
_LANES = (1, 4, 8, 16)
_SMALL = 1 << 13  # elements


class Case(NamedTuple):
    """Its name holds everything, so that a failure can be run again."""

    shape: tuple[int, ...]
    axis: int
    values: str
    layout: str
    window: tuple[tuple[int, int], ...] = ()  # the part of the inputs that shrinking has left

    def __str__(self) -> str:
        parts = ["x".join(map(str, self.shape)), str(self.axis), self.values, self.layout]
        return ",".join(parts + [f"{start}:{stop}" for start, stop in self.window])

    @classmethod
    def parse(cls, text: str) -> "Case":
        layouts = "|".join(LAYOUTS + VIEWS)
        pattern = rf"(\d+(?:x\d+)+),(\d),({'|'.join(KINDS)}),({layouts})((?:,\d+:\d+)*)"
        if match := re.fullmatch(pattern, text):
            shape = tuple(map(int, match[1].split("x")))
            window = tuple((int(a), int(b)) for a, b in re.findall(r"(\d+):(\d+)", match[5]))
            if int(match[2]) < len(shape) and len(window) in (0, len(shape)):
                return cls(shape, int(match[2]), match[3], match[4], window)
        raise ArgumentError(f"{text!r} is not a case; one looks like 3x17x1,1,normal,dense")

    @property
    def spans(self) -> tuple[tuple[int, int], ...]:
        return self.window or tuple((0, extent) for extent in self.shape)

    @property
    def geometry(self) -> Geometry:
        return Geometry(tuple(stop - start for start, stop in self.spans), (self.axis,))

    def inputs(self, program: Program, scalars: Mapping[str, float] = {}) -> list[Array]:
        """Each with the first one's rank."""
        random = np.random.default_rng(zlib.crc32(str(self._replace(window=())).encode()))
        whole, arrays = Geometry(self.shape, (self.axis,)), []
        draw = sample_blocks if program.folds_inside else sample
        for position, spec in enumerate(program.inputs):
            shape = whole.three_loops(spec.loops)
            if spec.ranks is not None:
                own = self.geometry.of_output(spec, scalars)
                arrays.append(
                    sample(self.values, random, own.three_loops(), spec.dtype).reshape(own.shape)
                )
                continue
            is_by_line = not (spec.has_axis or (program.folds_inside and spec.has_inside))
            if position and spec.dtype.is_integer and is_by_line and self.values != "wide":
                positions = random.integers(-1, self.shape[self.axis] + 1, shape)
                values = positions.astype(spec.dtype.numpy)
            elif self.values in EXTREME and not spec.is_full:  # weights, which are ordinary
                values = sample("normal", random, shape, spec.dtype)
            else:
                values = draw(self.values, random, shape, spec.dtype)
            values = values.reshape(whole.kept_shape(spec.loops))
            same = broadcast_dimension(self.layout, program, position, values.ndim)
            if same is not None and values.size:
                values = np.broadcast_to(values.take([0], same), values.shape)
            window = [
                slice(*span) if loop in spec.loops else slice(None)
                for span, loop in zip(self.spans, whole.loops, strict=True)
            ]
            arrays.append(values[tuple(window)].copy())
        return arrays

    def with_inside(self, size: int, most: int) -> "Case":
        """A case like this one at that size of inside, cut down to about `most` elements."""
        outside, axis, inside = self.geometry.three_loops()
        if inside == size:
            return self
        if self.layout in PACKINGS:
            return self._replace(shape=(*self.shape[: self.axis + 1], size))
        outside = max(outside, outside * inside // size)  # no fewer lines
        outside = min(outside, max(most // max(axis * size, 1), 1))
        return self._replace(shape=(outside, min(axis, max(most // size, 3)), size))

    def smaller(self) -> Iterator["Case"]:
        """Windows with a piece cut off one end, the largest cuts first."""
        spans = self.spans
        for d, (start, stop) in enumerate(spans):
            cut = (stop - start) // 2
            while cut:
                for span in ((start, stop - cut), (start + cut, stop)):
                    yield self._replace(window=(*spans[:d], span, *spans[d + 1 :]))
                cut //= 2


def _shapes(program: Program) -> list[tuple[int, int, int]]:
    unrolls = {1, 2, 4, program.unroll or 4}
    edges = {lanes * unroll for lanes in _LANES for unroll in unrolls} | {12, 128, 256, 1024}
    lengths = sorted({edge + offset for edge in edges for offset in (-1, 0, 1)})
    insides = (2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33)
    shapes = [(5 if length < 128 else 3, length, 1) for length in lengths]  # short rows go by fours
    shapes += [(2, axis, inside) for inside, axis in zip(insides, itertools.cycle((7, 8, 9, 17)))]
    shapes += [(3, axis, inside) for inside, axis in zip(insides, itertools.cycle((129, 3, 70)))]
    shapes += [(0, 3, 2), (2, 3, 0), (2, 0, 3), (2, 0, 20), (37, 1, 1), (5, 1, 7)]
    shapes += [(70, 2, 1), (41, 5, 1), (37, 20, 1), (23, 3, 3), (1, 3, 1100), (2, 4097, 1)]
    shapes += [(2, 1283, 2), (2, 864, 3), (1, 463, 7), (1, 37, 85), (1, 9, 65)]
    return shapes


# Long enough for several chunks, for threads, and for a GPU's second dispatch.
_LARGE = [(1, 70001, 1), (1, 9001, 3), (2, 601, 37)]
_DRIFTING = [(1, 20011, 1), (1, 3001, 3), (1, 701, 19)]
_STRAINED = [(6, 300, 1), (1, 270, 11)]
_PACKED = [((2, 5, 3), 1), ((3, 7), 1), ((1, 8, 5, 7), 1), ((2, 135, 3), 1), ((3, 6, 5), 0)]
_PACKED += [((2, 5, 9), 2), ((2, 7, 6, 5), 2), ((1, 3, 2, 70), 3), ((2, 9), 0)]


# Lines and their blocks: around a vector of either, many lines, and several chunks.
_BLOCKS = [(0, 3), (2, 0), (1, 1), (5, 1), (3, 2), (2, 7), (4, 8), (3, 9), (2, 15), (2, 16)]
_BLOCKS += [(17, 6), (2, 17), (7, 33), (91, 3), (163, 2), (3, 65), (2, 129), (3, 258)]
_VIEWED_BLOCKS = [(3, 6), (19, 21)]
LONG_BLOCKS = 1030  # too many for each lane to take a line
_LONGEST_BLOCKS = 7500  # too many for a pass to keep a value of each
_MOST_ELEMENTS = 1 << 20


def _block_cases(program: Program) -> list[Case]:
    """For an op that folds over inside. The longest lines have its smallest blocks."""
    hard, layouts = itertools.cycle(list(KINDS)[3:]), itertools.cycle(LAYOUTS[:3])
    sizes, least = program.inside, program.inside[0]
    cases = []
    for at, (lines, blocks) in enumerate(_BLOCKS):
        for size in sizes[at % len(sizes) :: len(_BLOCKS)]:
            shape = (lines, blocks, size)
            cases += [Case(shape, 1, "ramp", "dense"), Case(shape, 1, "special", next(layouts))]
            cases.append(Case(shape, 1, next(hard), next(layouts)))
    for size in sizes:
        strains = (*EXTREME, "growing", "masked", "wide", "special", "constant", "spike")
        cases += [Case((9, 5, size), 1, values, "dense") for values in strains]
    views = itertools.product(_VIEWED_BLOCKS, VIEWS)
    for (extents, layout), size in zip(views, itertools.cycle(sizes + sizes[:1])):
        cases.append(Case((*extents, size), 1, "normal", layout))
    for values, layout in [("special", "dense"), ("normal", "uneven"), ("wide", "transposed")]:
        cases.append(Case((1, LONG_BLOCKS, least), 1, values, layout))
    cases.append(Case((1, LONG_BLOCKS, sizes[-1]), 1, "constant", "dense"))
    longest = min(max(_LONGEST_BLOCKS, _LARGE[0][1] // least), _MOST_ELEMENTS // least)
    return [*dict.fromkeys(cases), Case((1, longest, least), 1, "normal", "dense")]


def cases_for(program: Program) -> list[Case]:
    """Small ones first. Each shape gets plain values, and the hard kinds take turns."""
    if program.folds_inside:
        return _block_cases(program)
    hard = itertools.cycle(list(KINDS)[3:])
    layouts = itertools.cycle(LAYOUTS[:3])
    cases = []
    for shape in sorted(_shapes(program), key=np.prod):
        cases += [Case(shape, 1, "ramp", "dense"), Case(shape, 1, "special", next(layouts))]
        cases.append(Case(shape, 1, next(hard), next(layouts)))
    for (logical, axis), order in itertools.product(_PACKED if program.packed else [], ORDERS):
        cases.append(Case(logical, axis, "normal" if order == "batch" else next(hard), order))
    for (logical, axis), layout in zip(_PACKED * program.packed, itertools.cycle([*PACKINGS][2:])):
        cases.append(Case(logical, axis, "normal", layout))
    cases += [
        Case(shape, 1, values, "dense") for shape in _DRIFTING for values in ("constant", "spike")
    ]
    strains = itertools.product(_STRAINED, (*EXTREME, "growing", "masked"))
    cases += [Case(shape, 1, values, "dense") for shape, values in strains]
    cases += [Case(shape, 1, "normal", next(layouts)) for shape in _LARGE]
    return _at_sizes(cases, program.inside) if program.inside else cases


def _at_sizes(cases: list[Case], sizes: tuple[int, ...]) -> list[Case]:
    """The shapes take the sizes of inside in rotation."""
    shapes = list(dict.fromkeys(case.shape for case in cases))
    fitted = []
    for case in cases:
        most = max(4 * math.prod(case.shape), _SMALL)
        own = sizes[shapes.index(case.shape) % len(sizes) :: len(shapes)]
        fitted += [case.with_inside(size, most) for size in own]
    return list(dict.fromkeys(fitted))
