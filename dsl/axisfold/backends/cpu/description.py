"""What the driver is told of a kernel: its af_kernel, and an af_sweep for each sweep."""

from collections.abc import Sequence

from axisfold.backends.cpu.definitions import Constant
from axisfold.backends.cpu.staging import Buffer, feeds_against, is_backward
from axisfold.backends.cpu.tuning import Tuned
from axisfold.backends.cpu.views import Views, vectors
from axisfold.language.dtypes import BOOL
from axisfold.lowering.schedule import Sweep


def _set(fields: dict[str, object]) -> dict[str, object]:
    return {name: "true" if value is True else value for name, value in fields.items() if value}


def _bits(numbers: Sequence[int]) -> str:
    return f"{sum(1 << number for number in set(numbers)):#x}" if numbers else ""


class Description:
    def __init__(self, tuned: Tuned, views: Views, only_dense_rows: bool, inside: int) -> None:
        self._tuned, self._schedule, self._views = tuned, tuned.schedule, views
        self._is_dense, self._inside = only_dense_rows, inside
        self._scans = [scan for scan in tuned.schedule.scans if scan.ranks is None]

    def sweep(self, sweep: Sweep, state_size: str, merge: str) -> dict[str, object]:
        merging: dict[str, object] = {"state_size": state_size or "0", "merge": merge}
        if self._is_dense:
            return _set(merging)
        schedule, views, kept = self._schedule, self._views, self._tuned.kept
        holder = [views.output(kept.holder).number] if kept and kept.holder else []
        given = kept.value if kept and holder and sweep is schedule.store else None
        reads = [views.input(spec).number for spec in schedule.reads(sweep.roots, given)]
        writes = [views.output(spec).number for spec, _ in sweep.stores]
        dtypes = [pick.dtype for pick in sweep.picks if sweep.kind == "fold"]
        scans = [at for at, scan in enumerate(self._scans) if scan in schedule.scans_for(sweep)]
        own = {
            "reads": _bits(reads + (holder if given else [])),
            "writes": _bits(writes + (holder if kept and sweep is kept.keeper else [])),
            "wide": sum(dtype.size == 8 for dtype in dtypes),
            "narrow": sum(dtype.size == 4 for dtype in dtypes),
            "flags": dtypes.count(BOOL),
            "scans": _bits(scans),
            "is_backward": is_backward(schedule, sweep),
            "selects": sweep.kind == "top_k" and schedule.program.axis_number(sweep.folds[0].ranks),
        }
        return _set(merging | own)

    def _buffer(self, buffer: Buffer) -> str:
        own: dict[str, object] = {
            "size": buffer.dtype.size,
            "ranks": self._schedule.program.axis_number(buffer.ranks),
            "length": buffer.length,
            "is_block": buffer.is_block,
            "is_memo": buffer.is_memo,
        }
        return f"{{{', '.join(f'.{name} = {value}' for name, value in _set(own).items())}}}"

    def _state_size(self) -> object:
        """Of the largest state, for one vector of lines."""
        of_lines, of_blocks = self._tuned.state_words(False), self._tuned.state_words(True)
        if not of_blocks:
            return of_lines and vectors(4 * of_lines)
        return 4 * max(16 * of_lines, (self._inside + -self._inside % 16) * of_blocks)

    def _row_chunk(self) -> str:
        tuned, accurate = self._tuned, vectors(self._tuned.chunk_vectors)
        if tuned.windows:
            return f"{accurate} < {tuned.window_chunk} ? {accurate} : {tuned.window_chunk}"
        return "AF_BLOCK_CHUNK" if tuned.runs_inside else accurate

    def constants(self, stem: str, scans: Sequence[str], other: str) -> list[Constant]:
        """The af_kernel, after the arrays that it points to."""
        tuned, schedule, store = self._tuned, self._schedule, self._schedule.store
        fields: dict[str, object] = {
            "rows": f"{stem}_rows",
            "lanes": "LANES",
            "most_rows": tuned.most_rows,
            "row_chunk": self._row_chunk(),
            "cost": tuned.cost,
        }
        if self._is_dense:
            return [Constant("af_kernel", f"{stem}_kernel", fields)]
        buffers = [self._buffer(each) for each in self._views.buffers.values()]
        directions = {scan.order.reverse for scan in schedule.scans_for(store)} if store else set()
        ranked = [each.step[0].dtype.size for each in schedule.passes if each.kind == "top_k"]
        fields |= {
            "columns": tuned.has_columns and f"{stem}_columns",
            "most_columns": tuned.has_columns and tuned.most_columns,
            "row_step": tuned.can_repeat
            and vectors(max((each.steps for each in tuned.loops), default=1)),
            "state_size": self._state_size(),
            "passes": len(schedule.passes),
            "visits": sum(not each.is_rare and each.ranks is None for each in schedule.sweeps),
            "buffer_count": len(buffers),
            "buffers": buffers and f"{stem}_buffers",
            "scan_count": len(scans),
            "scans": scans and f"{stem}_scans",
            "scans_again": bool(scans)
            and (len(directions) > 1 or any(s.rounds for s in self._scans)),
            "rereads": store and all(feeds_against(schedule, store, way) for way in (False, True)),
            "ranked_size": max(ranked, default=0),
            "takes": schedule.program.takes,
            "taken": _bits([self._views.input(spec).number for spec in schedule.program.taken]),
            "has_halo": bool(tuned.windows),
            "stores": bool(store),
            "can_spread": tuned.can_spread,
            "can_repeat": tuned.can_repeat,
            "has_mask_bits": "sizeof(vbool) < 4 * LANES",
            "has_large_tables": tuned.has_large_tables,
            "takes_bands": tuned.takes_bands,
            "inside": self._inside,
            "other": other and f"&{other}_kernel",
        }
        arrays = [
            Constant("af_buffer", f"{stem}_buffers", buffers),
            Constant("af_scan", f"{stem}_scans", scans),
        ]
        return [
            *(each for each in arrays if each.value),
            Constant("af_kernel", f"{stem}_kernel", _set(fields)),
        ]
