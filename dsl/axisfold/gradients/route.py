"""What a call of a gradient does around its kernels, worked out from the shapes alone."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from axisfold.calling.geometry import Geometry
from axisfold.gradients.programs import Derived
from axisfold.language.program import Loops

Shape = tuple[int, ...]


class Result(NamedTuple):
    name: str
    summed: Shape  # dimensions along which its argument was broadcast
    shape: Shape | None  # unless it has its argument's already


class Route(NamedTuple):
    views: dict[str, Shape]  # the tensors that need more dimensions
    lengths: dict[str, int]
    indices: dict[str, tuple[int, Shape]]
    axes: list[Shape]  # for each kernel
    results: list[Result]


def route(derived: Derived, shapes: Mapping[str, Shape], axis: Any) -> Route:
    """`shapes` lacks the tensors that were left out."""
    specs = {spec.name: spec for spec in derived.signature.inputs}
    geometry = Geometry.of(shapes[derived.signature.inputs[0].name], axis)
    full = {
        n: geometry.full_rank_shape(s, specs[n])
        for n, s in shapes.items()
        if specs[n].ranks is None
    }
    views = {name: shape for name, shape in full.items() if len(shape) != len(shapes[name])}
    found = Route(views, {}, {}, [geometry.axes] * bool(derived.lines), [])
    for across in derived.across:
        for name, loop in across.supplied.items():
            length = geometry.three_loops()[[*Loops.ALL].index(loop)]
            if any(spec.name == name for spec in across.program.inputs):
                found.indices[name] = length, geometry.kept_shape(loop)
            else:
                found.lengths[name] = length
        found.axes.append(
            tuple(d for d, loop in enumerate(geometry.loops) if loop not in across.loops)
        )
    for name, result in derived.results.items():
        loops = specs[name].loops
        kept = geometry.kept_shape(loops if specs[name].has_axis else Loops.LINE)
        own = full.get(name, geometry.kept_shape(loops))
        summed = tuple(d for d, n in enumerate(own) if n != kept[d])
        shape = shapes.get(name, geometry.own_shape(loops))
        found.results.append(Result(result, summed, None if len(shape) == len(kept) else shape))
    return found
