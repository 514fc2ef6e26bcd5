"""The files of a generated C library."""

from collections import Counter
from collections.abc import Sequence, Set
from typing import Any, NamedTuple

from axisfold.backends import Files, Language, Options
from axisfold.backends.cpu.kernel import CKernel
from axisfold.backends.cpu.simd import helpers_for, shared_among
from axisfold.backends.cpu.targets import DEFAULT_TARGETS, TARGETS, Target, find_targets
from axisfold.backends.cpu.tuning import Tuned, tune
from axisfold.calling.outputs import WORTH_ALIGNING
from axisfold.calling.quick import SHARED, WORTH_THREADS
from axisfold.language import limits
from axisfold.language.graph import walk
from axisfold.language.program import Program
from axisfold.printing.declaration import Declaration
from axisfold.printing.fields import Fields
from axisfold.printing.helpers import joined
from axisfold.printing.host import DESCRIBERS, Entry, Host, Interface
from axisfold.printing.render import render

_INTERFACE = Interface("", "run", ["const af_threads *threads"], holds_defaults=True)
_MOST_BUFFERS = limits.MAX_SCANNED_VALUES + 6 * limits.MAX_TOP_KS + 1


class Needs(NamedTuple):
    """What a library's ops ask of the driver. The defaults suit any op without a scan or top-k."""

    scans: int = 0  # of one op
    ranks: bool = False
    sizes: tuple[int, ...] = (1, 2, 4, 8)  # of elements
    tensors: int = limits.MAX_TENSORS
    views: int = limits.MAX_TENSORS + _MOST_BUFFERS
    columns: bool = True
    light_folds: bool = True
    bands: bool = True
    buffers: bool = True
    repeats: bool = True
    positions: bool = True
    describers: tuple[str, ...] = DESCRIBERS
    only_dense_rows: bool = False
    state_bytes: int = 0
    folds_inside: bool = False
    takes: bool = False

    @property
    def packed(self) -> bool:
        return "packed_loops" in self.describers

    @classmethod
    def of(cls, tuned: Sequence[Tuned], entries: Set[Entry]) -> "Needs":
        programs = [each.schedule.program for each in tuned]
        described = [len(each.tensors) + len(each.positions) for each in programs]
        return cls(
            scans=max(len(each.schedule.scans) for each in tuned),
            ranks=any(program.ranks for program in programs),
            sizes=tuple(sorted({spec.dtype.size for each in programs for spec in each.tensors})),
            tensors=max(described),
            views=max(n + len(each.buffers) for n, each in zip(described, tuned, strict=True)),
            columns=any(each.has_columns and not each.across_lines for each in tuned),
            light_folds=any(each.groups_rows for each in tuned),
            bands=any(each.takes_bands for each in tuned),
            buffers=any(each.buffers or each.schedule.program.folds_inside for each in tuned),
            repeats=any(each.can_repeat for each in tuned),
            positions=any(program.positions for program in programs),
            describers=tuple(sorted({entry.describer for entry in entries})),
            only_dense_rows=all(entry.name == "plain" for entry in entries)
            and all(each.takes_dense_rows for each in tuned),
            state_bytes=64 * max(1, *(each.state_words() for each in tuned)),
            folds_inside=any(program.folds_inside for program in programs),
            takes=any(program.takes for program in programs),
        )

    @classmethod
    def shared_by(cls, programs: Sequence[Program]) -> "Needs":
        """Of a driver that is compiled once, and serves many ops like these."""
        nodes = walk(result for program in programs for result in program.results)
        scans = any(n.op in ("scan", "window") for n in nodes)
        needs = cls(limits.MAX_SCANNED_VALUES * scans, any(program.ranks for program in programs))
        needs = needs._replace(takes=any(program.takes for program in programs))
        if not any(program.folds_inside for program in programs):
            return needs
        buffers = max(_MOST_BUFFERS, *(len(tune(program).buffers) for program in programs))
        return needs._replace(views=limits.MAX_TENSORS + buffers, folds_inside=True)


def _kernels(tuned: Tuned, fields: Fields, only_dense_rows: bool) -> list[CKernel]:
    program = tuned.schedule.program
    kernels: list[CKernel] = []
    for inside in program.inside if program.folds_inside else [0]:
        kernels.append(
            CKernel(tuned, fields, only_dense_rows, inside, kernels[-1].stem if kernels else "")
        )
    return kernels


class CLibrary:
    """Ops, as the templates see them. With `for_python`, Python can call each through a request."""

    def __init__(
        self,
        name: str,
        declarations: Sequence[Declaration],
        targets: Sequence[Target],
        for_python: bool = False,
        shares_driver: bool = False,
    ) -> None:
        forms = [
            [(each, Fields(each.schedule)) for each in map(tune, declaration.programs)]
            for declaration in declarations
        ]
        hosts = [
            [Host(each.schedule, fields, declaration.entries) for each, fields in own]
            for declaration, own in zip(declarations, forms, strict=True)
        ]
        tuned = [each for own in forms for each, _ in own]
        entries = {entry for own in hosts for host in own for entry in host.entries}
        self.needs = (
            Needs.shared_by(declarations[0].programs) if shares_driver else Needs.of(tuned, entries)
        )
        self._kernels = [
            [kernel for each in own for kernel in _kernels(*each, self.needs.only_dense_rows)]
            for own in forms
        ]
        ops = [
            {
                "name": declaration.name,
                "summary": declaration.summary,
                "declaration": declaration.source or declaration.summary,
                "hosts": own_hosts,
                "kernels": kernels,
            }
            for declaration, kernels, own_hosts in zip(
                declarations, self._kernels, hosts, strict=True
            )
        ]
        self.name, self._targets = name, targets
        self._context = driver_context(self.needs, targets) | {
            "name": name,
            "interface": _INTERFACE,
            "ops": ops,
            "for_python": for_python,
            "shares_driver": shares_driver,
        }
        self.kernels = render("cpu/kernels.j2", **self._context)
        self.entries = render("cpu/entries.j2", **self._context)

    def header(self, has_pool: bool) -> str:
        return render("cpu/api.h.j2", has_pool=has_pool, **self._context)

    def source(self, kernels_file: str = "", has_pool: bool = False) -> str:
        """Without a `kernels_file` to include for each target, it holds the kernels itself."""
        helpers = {
            target: helpers_for(self.kernels, target, self.needs.folds_inside)
            for target in self._targets
        }
        hosts = [host for op in self._context["ops"] for host in op["hosts"]]
        computes = any(host.checks or host.has_params for host in hosts)  # a table is slow to read
        host_helpers = helpers_for(self.entries, TARGETS["scalar"]) if computes else []
        own = [each.name for op in self._kernels for kernel in op for each in kernel.definitions]
        defined = Counter(h.name for each in (*helpers.values(), host_helpers) for h in each)
        defined.update(own * len(self._targets))
        shared = {} if kernels_file else shared_among(helpers)
        printed_once = {helper for each in shared.values() for helper in each}
        return render(
            "cpu/library.c.j2",
            helpers={
                t: joined(h for h in own if h not in printed_once) for t, own in helpers.items()
            },
            shared_helpers={sharers: joined(each) for sharers, each in shared.items()},
            helpers_need={need for each in helpers.values() for h in each for need in h.needs},
            host_helpers=joined(host_helpers),
            suffixed=[name for name, times in defined.items() if times > 1],
            kernels=self.kernels,
            kernels_file=kernels_file,
            entries=self.entries,
            has_pool=has_pool,
            **self._context,
        )

    def folder(self) -> Files:
        name = self.name
        return {
            f"{name}.h": self.header(has_pool=True),
            f"{name}.c": self.source(f"{name}_kernels.inc"),
            f"{name}_kernels.inc": self.kernels,
            f"{name}_pool.c": render("cpu/pool.c.j2", name=name),
        }


def driver_context(needs: Needs, targets: Sequence[Target]) -> dict[str, Any]:
    return {
        "needs": needs,
        "targets": targets,
        "prefix": "af",
        "describers": needs.describers,
        "most_tensors": needs.tensors,
        "has_ranks": needs.ranks,
        "has_positions": needs.positions,
        "folds_inside": needs.folds_inside,
    }


class C(Language):
    title = "C"

    def files(self, name: str, declarations: Sequence[Declaration], options: Options) -> Files:
        library = CLibrary(name, declarations, find_targets(options.targets or DEFAULT_TARGETS))
        if not options.single_file:
            return library.folder()
        return {
            f"{name}.h": library.header(options.has_pool),
            f"{name}.c": library.source(has_pool=options.has_pool),
        }

    def listing(self, declaration: Declaration) -> str:
        library = CLibrary("af", [declaration], find_targets(["scalar"]))
        return f"{library.kernels}\n{library.entries}"


def python_files(name: str) -> Files:
    """The native caller and its workers, which are never vendored."""
    sizes = {"worth_threads": WORTH_THREADS, "worth_aligning": WORTH_ALIGNING}
    context = {"name": name, "shared": SHARED, **sizes}
    templates = ("caller.c.j2", "arrays.h.j2", "request.h.j2", "dlpack.h", "python.h")
    files = {each.removesuffix(".j2"): render(f"calling/{each}", **context) for each in templates}
    return files | {"threads.c": render("cpu/python/threads.c.j2", name=name)}
