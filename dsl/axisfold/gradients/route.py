"""What a call of a gradient does around its kernels, worked out from the shapes alone."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from axisfold.calling.geometry import Geometry, Shape
from axisfold.gradients.programs import Derived
from axisfold.language.graph import Loops


class Result(NamedTuple):
    name: str
    summed: Shape  # dimensions along which its argument was broadcast
    shape: Shape | None  # unless it has its argument's already


class Along(NamedTuple):
    axes: Shape
    keepdims: bool


class Route(NamedTuple):
    stretched: Shape | None  # the call's shape, if the first argument is broadcast to it
    views: dict[str, Shape]  # the tensors that need more dimensions
    lengths: dict[str, int]
    indices: dict[str, tuple[int, Shape]]
    calls: list[Along]  # one for each kernel
    results: list[Result]


def route(derived: Derived, shapes: Mapping[str, Shape], axis: Any) -> Route:
    """`shapes` lacks the tensors that were left out."""
    specs = {spec.name: spec for spec in derived.signature.inputs}
    geometry = Geometry.of_call(derived.signature, shapes, axis)
    geometry.check_inside(derived.signature)
    full = {
        n: geometry.full_rank_shape(s, specs[n])
        for n, s in shapes.items()
        if specs[n].ranks is None
    }
    # Across the lines, a tensor's own dimensions are others.
    turned = {spec.name for across in derived.across for spec in across.program.inputs}
    views = {n: shape for n, shape in full.items() if n in turned and len(shape) != len(shapes[n])}
    stretched = geometry.shape if shapes[next(iter(specs))] != geometry.shape else None
    found = Route(
        stretched, views, {}, {}, [Along(geometry.axes, True)] * len(derived.along_lines), []
    )
    dropping = set()
    for name, result in derived.results.items():
        loops = specs[name].loops
        kept = geometry.kept_shape(derived.loops[name])
        own = full.get(name, geometry.kept_shape(loops))
        summed = tuple(d for d, n in enumerate(own) if n != kept[d])
        shape = shapes.get(name, geometry.own_shape(loops))
        found.results.append(Result(result, summed, None if len(shape) == len(kept) else shape))
        if not summed and len(shape) == len(geometry.own_shape(loops)):
            dropping.add(result)
    for across in derived.across:
        for name, loop in across.supplied.items():
            length = geometry.three_loops()[[*Loops.ALL].index(loop)]
            if any(spec.name == name for spec in across.program.inputs):
                found.indices[name] = length, geometry.kept_shape(loop)
            else:
                found.lengths[name] = length
        axes = tuple(d for d, loop in enumerate(geometry.loops) if loop not in across.loops)
        drops = dropping.issuperset(across.program.result_names)
        found.calls.append(Along(axes, not drops))
        for at, each in enumerate(found.results):
            if drops and each.name in across.program.result_names:
                found.results[at] = each._replace(shape=None)
    return found
