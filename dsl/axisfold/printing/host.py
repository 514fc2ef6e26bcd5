"""The plain C that runs once a call, in every backend: signatures, requirements and params."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from axisfold.language.dtypes import F32
from axisfold.language.graph import Loops, Node, walk
from axisfold.language.program import Program, ScalarSpec, TensorSpec
from axisfold.lowering.schedule import Schedule
from axisfold.printing.declaration import ENTRY_NAMES
from axisfold.printing.dialect import C_STORAGE, HOST_C
from axisfold.printing.fields import Fields
from axisfold.printing.names import Identifiers
from axisfold.printing.printer import Code, print_code
from axisfold.printing.render import call


def _names(parameters: Sequence[str]) -> list[str]:
    return [parameter.split()[-1].lstrip("*") for parameter in parameters]


class Interface(NamedTuple):
    """What one language's entry points have in common."""

    suffix: str
    driver: str
    parameters: list[str]  # the last ones
    takes_tensors: bool = True
    holds_defaults: bool = False  # or else its kernels do

    @property
    def names(self) -> list[str]:
        return _names(self.parameters)


class Entry(NamedTuple):
    """One of the ways in which an entry point is told its shape."""

    name: str
    describer: str
    shape: tuple[str, ...]
    stride_type: str | None = None  # of what it is told about each tensor, if anything
    closing: tuple[str, ...] = ("NULL",)  # ends the describer's arguments, where no strides do

    @property
    def suffix(self) -> str:
        return "" if self.name == "plain" else f"_{self.name}"


_SCALAR_KINDS = {"float": "r", "int": "w", "bool": "b"}  # as in af_form
_THREE_LOOPS = ("size_t outside", "size_t axis", "size_t inside")
_EXTENTS = ("const size_t *shape", "size_t rank")
PLAIN = Entry("plain", "three_loops", _THREE_LOOPS)
STRIDED = Entry("strided", "three_loops", _THREE_LOOPS, "size_t")
GENERAL = Entry("nd", "any_loops", (*_EXTENTS, "uint32_t axes"), "ptrdiff_t *const")
C4 = Entry("c4", "packed_loops", (*_EXTENTS, "size_t axis", "af_c4_order order"), closing=("4",))
PACKED = Entry("packed", "packed_loops", (*C4.shape, "size_t width"), closing=())
DESCRIBERS = ("three_loops", "any_loops", "packed_loops")


class Argument(NamedTuple):
    name: str
    type: str
    spec: TensorSpec | ScalarSpec
    ranks: int = 0  # the number of the top-k axis that it lies along
    stride_names: Mapping[str, str] = {}  # by the suffix of each entry that takes one

    def stride(self, entry: Entry) -> list[str]:
        """The parameter that follows it, if one does."""
        if entry.suffix not in self.stride_names:
            return []
        return [("const ptrdiff_t *" if entry is GENERAL else "size_t ") + self.stride_name(entry)]

    @property
    def declaration(self) -> str:
        return self.type + ("" if self.type.endswith("*") else " ") + self.name

    def description(self, with_ranks: bool) -> str:
        """Its entry in an af_signature."""
        assert isinstance(self.spec, TensorSpec)
        loops = " | ".join(f"AF_{loop.name}" for loop in self.spec.loops) or "0"
        short = {Loops.ALL: "AF_FULL", Loops.LINE: "AF_LINE"}.get(self.spec.loops, loops)
        return f"{{{self.spec.dtype.size}, {short}{f', {self.ranks}' * with_ranks}}}"

    @property
    def default_bits(self) -> str | None:
        """What a tensor that is left out holds, as an unsigned number of its own size."""
        if not isinstance(self.spec, TensorSpec) or self.spec.default is None:
            return None
        stored = np.array(self.spec.default).astype(self.spec.dtype.numpy)
        return f"{stored.view(f'u{stored.itemsize}').item():#x}u"

    def stride_name(self, entry: Entry) -> str:
        return self.stride_names.get(entry.suffix, "0")

    def given_stride(self, entry: Entry) -> str:
        """What its stride parameter stands for: nothing, beside a tensor that is left out."""
        if self.stride(entry) and self.default_bits:
            unused = "af_no_strides()" if entry is GENERAL else "af_times(axis, inside)"
            return f"{self.name} ? {self.stride_name(entry)} : {unused}"
        return self.stride_name(entry)


class Check(NamedTuple):
    condition: str
    message: str
    unsupported: bool


class Uniform(NamedTuple):
    name: str
    dtype: str
    value: str


class Table(NamedTuple):
    name: str
    dtype: str
    size: int
    code: Code


class Host:
    """What the entry-point templates need to know about one op at one dtype."""

    def __init__(
        self, schedule: Schedule, fields: Fields, entries: Sequence[str] = ENTRY_NAMES
    ) -> None:
        program = schedule.program
        self.stem, self.dtype = fields.stem, program.dtype.name
        offered = [PLAIN, STRIDED, GENERAL] + [C4, PACKED] * program.packed
        self.entries = [entry for entry in offered if entry.name in entries]
        self.inside, self.ranked_axes = program.inside, len(program.ranks)
        self.folds_inside = program.folds_inside
        self.input_count, self.is_ordered = len(program.inputs), program.is_ordered
        self.positions = [f"{{4, AF_{loop.upper()}, 0}}" for loop in program.positions]
        self.taken_mask = sum(1 << program.inputs.index(spec) for spec in program.taken)
        self.returns_tuple = program.returns_tuple
        self.kinds = "".join(
            "t" if isinstance(spec, TensorSpec) else _SCALAR_KINDS[spec.dtype.kind]
            for spec in program.arguments
        )
        self.arguments = _arguments(program)
        names = {a.spec.name: a.name for a in self.arguments[: len(program.arguments)]}
        self.ks = [names.get(str(k), k) for k in program.ranks]
        scalars = [spec.name for spec in program.scalars]
        self.form_ranks = [
            -1 - scalars.index(k) if isinstance(k, str) else 0 if k is None else 1 + k
            for k in (spec.ranks for spec in program.tensors)
        ]
        self.scalars = [a for a in self.arguments if isinstance(a.spec, ScalarSpec)]
        self.tensors = [a for a in self.arguments if isinstance(a.spec, TensorSpec)]

        roots = [*schedule.conditions, *schedule.uniforms]
        known = self._leaves([*roots, *schedule.tables])
        self.code = print_code(roots, known, HOST_C)
        self.checks = [
            Check(text, *requirement)
            for text, requirement in zip(self.code.results, program.requirements, strict=False)
        ]
        values = zip(
            fields.of(schedule.uniforms), self.code.results[len(self.checks) :], strict=True
        )
        self.uniforms = [Uniform(*field, value) for field, value in values]
        self.tables = [
            Table(fields[n], n.dtype.name, n.attr, print_code(n.args, known, HOST_C, temporary="e"))
            for n in schedule.tables
        ]
        self.has_params = bool(self.uniforms or self.tables)
        self.uses_count = "count" in known.values()
        used = {n.attr for n in known if n.op == "scalar"}
        self.unused = [a.name for a in self.scalars if a.spec.name not in used]

    def _leaves(self, roots: list[Node]) -> dict[Node, str]:
        scalars = {
            a.spec.name: f"(double){a.name}" if a.spec.dtype is F32 else a.name
            for a in self.scalars
        }
        known = {}
        for n in walk(roots):
            if n.op == "scalar":
                known[n] = scalars[n.attr]
            elif n.op == "extent":
                known[n] = f"(int64_t)described->{n.attr}"
            elif n.op in ("count", "entry"):
                known[n] = n.op
        return known

    def passed_on(self, interface: Interface) -> list[Argument]:
        return self.arguments if interface.takes_tensors else self.scalars

    def parameters(self, entry: Entry, interface: Interface) -> list[str]:
        if interface.takes_tensors:
            own = [each for a in self.arguments for each in (a.declaration, *a.stride(entry))]
        else:
            own = [each for a in self.tensors for each in a.stride(entry)]
            own += [scalar.declaration for scalar in self.scalars]
        return [*entry.shape, *own, *interface.parameters]

    def describing(
        self, entry: Entry, interface: Interface, prefix: str, sizes_only: bool = False
    ) -> list[str]:
        """Statements that fill in `described`."""
        strides = ", ".join(
            tensor.given_stride(entry) if interface.takes_tensors else tensor.stride_name(entry)
            for tensor in self.tensors
        )
        has_strides = bool(entry.stride_type) and not sizes_only
        last = ["strides"] if has_strides else entry.closing
        arguments = ["&described", f"&{self.stem}_op.signature", *_names(entry.shape), *last]
        declared = [f"const {entry.stride_type} strides[] = {{{strides}}};"] * has_strides
        for number, k in enumerate(self.ks, 1):
            length = k if isinstance(k, int) else "AF_MAX_K" if sizes_only else f"(size_t){k}"
            declared.append(f"described.ranks.length[{number}] = {length};")
        return [*declared, *f"{call(f'{prefix}_{entry.describer}', arguments)};".splitlines()]

    def from_request(self, entry: Entry, interface: Interface) -> list[str]:
        """Each parameter's value in an af_request `r`."""
        values = {name: name for name in interface.names} | {"order": "(af_c4_order)r->order"}
        for at, tensor in enumerate(self.tensors):
            values[tensor.name] = f"({tensor.type})r->tensors[{at}]"
            values[tensor.stride_name(GENERAL)] = f"r->strides[{at}]"
        for at, scalar in enumerate(self.scalars):
            member = "real" if scalar.spec.dtype.is_float else "whole"
            values[scalar.name] = f"({scalar.type})r->scalars[{at}].{member}"
        return [
            values.get(name, f"r->{name}") for name in _names(self.parameters(entry, interface))
        ]

    @property
    def pointers(self) -> str:
        return ", ".join(tensor.name for tensor in self.tensors)

    @property
    def optional_mask(self) -> int:
        return sum(1 << at for at in self.optional)

    @property
    def optional(self) -> dict[int, Argument]:
        return {at: tensor for at, tensor in enumerate(self.tensors) if tensor.default_bits}


def _arguments(program: Program) -> list[Argument]:
    """The op's own, and then its outputs."""
    identifiers = Identifiers()
    names = [identifiers.new(spec.name) for spec in program.arguments]
    names += [identifiers.new(name) for name in program.output_names]
    arguments = []
    for at, spec in enumerate((*program.arguments, *program.outputs)):
        c_type = _c_type(spec, "const " if at < len(program.arguments) else "")
        if isinstance(spec, ScalarSpec):
            arguments.append(Argument(names[at], c_type, spec))
            continue
        strides = {GENERAL.suffix: identifiers.new(f"{names[at]}strides")}
        if spec.is_full:
            strides[STRIDED.suffix] = identifiers.new(f"{names[at]}stride")
        ranks = program.axis_number(spec.ranks)
        arguments.append(Argument(names[at], c_type, spec, ranks, strides))
    return arguments


def _c_type(spec: TensorSpec | ScalarSpec, qualifier: str) -> str:
    if isinstance(spec, ScalarSpec):
        return HOST_C.types[spec.dtype.name]
    return f"{qualifier}{C_STORAGE[spec.dtype.name]} *"
