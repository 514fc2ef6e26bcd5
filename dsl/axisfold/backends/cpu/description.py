"""What the driver is told of a kernel: its af_kernel, and the tables that this points to."""

from collections.abc import Sequence

from axisfold.backends.cpu.pieces import CPass, CSelection, CSpread
from axisfold.backends.cpu.staging import feeds_against, is_backward, staged_buffers
from axisfold.backends.cpu.tuning import Tuned
from axisfold.language.dtypes import register_type
from axisfold.language.limits import MAX_TENSORS, table_room
from axisfold.lowering.schedule import Sweep
from axisfold.printing.dialect import C_STORAGE


class Description:
    def __init__(
        self,
        tuned: Tuned,
        stem: str,
        scans: Sequence[CPass],
        passes: Sequence[CPass | CSelection | CSpread],
    ) -> None:
        schedule = self._schedule = tuned.schedule
        self._tuned, self._stem, self._scans, self._passes = tuned, stem, scans, passes
        self._loops = dict(zip(schedule.sweeps, tuned.loops, strict=True))
        self._selects = bool(schedule.program.ranks)
        self._spreads = [
            s for s in schedule.passes if s.kind == "spread" and s.folds[0].ranks is None
        ]

    def _needs(self, sweep: Sweep) -> str:
        """Its af_sweep."""
        schedule, program = self._schedule, self._schedule.program
        given = self._loops[sweep].given
        reads = sum(1 << program.inputs.index(s) for s in schedule.reads(sweep.roots, given))
        work = schedule.work(sweep.roots, given)
        reads += sum(
            1 << MAX_TENSORS + at for at, s in enumerate(self._spreads) if s.picks[0] in work
        )
        scans = sum(1 << schedule.scans.index(scan) for scan in schedule.scans_for(sweep))
        backward = str(is_backward(schedule, sweep)).lower()
        return f"{{{reads:#x}, {scans:#x}, {program.axis_number(sweep.ranks)}, {backward}}}"

    def _directions(self, name: str) -> str:
        """`name` has a gap for the direction."""
        columns = "NULL" if self._selects else f"{self._stem}_{name.format('columns')}"
        return f"{{{self._stem}_{name.format('rows')}, {columns}}}"

    @property
    def tables(self) -> list[tuple[str, str, list[list[str]]]]:
        """The type, the name and the rows of each array that the af_kernel points to."""
        schedule, stem = self._schedule, self._stem
        scans = [
            [self._needs(of), f"sizeof({each.total})", self._directions("{}" + each.number),
             f"{stem}_merge_all{each.number}"]
            for of, each in zip(schedule.scans, self._scans, strict=True)
        ]  # fmt: skip
        passes = []
        for of, each in zip(schedule.passes, self._passes, strict=True):
            if isinstance(each, CSpread):
                ends = [f"{stem}_{step}{each.number}" for step in ("collapse", "finish")]
                rows = self._directions("{}" + each.number)
                passes.append(
                    [self._needs(of), "0", "0", "NULL", rows, "NULL", *ends, "NULL", "NULL"]
                )
                continue
            held = each.state if isinstance(each, CPass) else C_STORAGE[each.dtype]
            steps = [
                "merge_all",
                "collapse",
                "finish",
                *["merge_part", "unweave"] * self._tuned.weaves,
            ]
            passes.append(
                [self._needs(of), str(each.selects), f"sizeof({held})",
                 f"{stem}_is_needed{each.number}" if of.guard else "NULL",
                 self._directions("{}" + each.number),
                 *(f"{stem}_{step}{each.number}" for step in steps), *["NULL"] * (5 - len(steps))]
            )  # fmt: skip
        stores = [
            [self._needs(of), self._directions(f"ranked{of.number}_{{}}")]
            for of in schedule.ranked_stores
        ]
        return [
            ("af_scan", "scans", scans),
            ("af_pass", "passes", passes),
            ("af_store", "ranked", stores),
        ]

    @property
    def fields(self) -> dict[str, object]:
        """The fields of the af_kernel that are not zero."""
        tuned, stem, kept = self._tuned, self._stem, self._tuned.kept
        schedule, store = self._schedule, self._schedule.store
        staged = [
            f"{{{each.dtype.size}, {schedule.program.axis_number(each.ranks)}}}"
            for each in staged_buffers(schedule).values()
        ]
        directions = {scan.order.reverse for scan in schedule.scans_for(store)} if store else set()
        table_bytes = sum(n.attr * n.dtype.size for n in schedule.tables)
        fields = {
            "lanes": "LANES",
            "line_size": schedule.line_values and f"sizeof({stem}_line)",
            "cost": tuned.cost,
            "row_chunk": f"{tuned.chunk_vectors} * LANES",
            "turn": f"{max(loop.steps for loop in tuned.loops)} * LANES" if tuned.loops else 0,
            "start": (schedule.start.saves or schedule.start.outputs) and f"{stem}_start",
            "pass_count": len(self._passes),
            "usual_pass_count": sum(not each.is_rare for each in schedule.passes),
            "passes": self._passes and f"{stem}_passes",
            "store": store and f"{{{self._needs(store)}, {self._directions('store_{}')}}}",
            "scan_count": len(self._scans),
            "ranked_store_count": len(schedule.ranked_stores),
            "staged_count": len(staged),
            "scans": self._scans and f"{stem}_scans",
            "ranked_stores": schedule.ranked_stores and f"{stem}_ranked",
            "staged": staged and f"{{{', '.join(staged)}}}",
            "spread": self._spreads
            and f"{{{', '.join(f'{stem}_spread{s.number}' for s in self._spreads)}}}",
            "selects": self._selects and "true",
            "scans_again": (len(directions) > 1 or any(s.rounds for s in schedule.scans))
            and "true",
            "rereads": store
            and all(feeds_against(schedule, store, way) for way in (False, True))
            and "true",
            "kept_size": kept and register_type(kept.value.dtype).size,
            "keeper": kept and schedule.passes.index(kept.keeper),
            "kept_holder": kept and kept.holder and schedule.program.tensors.index(kept.holder),
            "has_large_tables": table_bytes > table_room(self._selects) // 2 and "true",
            "can_weave": self._tuned.weaves and "true",
            "weave": self._tuned.weaves and schedule.line_values and f"{stem}_weave",
            "translate": tuned.tabulates and "translate_bytes",
        }
        return {name: value for name, value in fields.items() if value}
