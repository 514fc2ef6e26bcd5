"""Which half-precision arguments become f32 before an op sees them."""

from typing import Any

import torch

from axisfold.callable_op import Op
from axisfold.language.forms import weights_of
from axisfold.torch.running import TORCH_DTYPES

_HALVES = (torch.float16, torch.bfloat16)


class Precision:
    def __init__(self, op: Op) -> None:
        names = [spec.name for spec in op.select()[0].arguments]
        programs = {TORCH_DTYPES[dtype]: program for dtype, program in op.programs.items()}
        self._tensors = [names.index(spec.name) for spec in op.select()[0].inputs]
        # For each dtype of the first tensor: those of all tensors, and which may come as f32.
        self._dtypes = {d: [TORCH_DTYPES[s.dtype] for s in p.inputs] for d, p in programs.items()}
        self._weights = {
            d: [(names.index(s.name), s.is_full) for s in weights_of(p)]
            for d, p in programs.items()
        }
        # As PyTorch's losses do, an op that folds a line into a float runs in f32 under autocast.
        self.prefers_f32 = torch.float32 in programs and any(
            spec.dtype.is_half and not spec.is_full and spec.ranks is None
            for program in op.select()
            for spec in program.outputs
        )

    def to_widen(self, values: list[Any]) -> list[int]:
        """The places of those among a call's arguments."""
        given = {at: values[at].dtype for at in self._tensors if values[at] is not None}
        dtypes = dict(given)
        if torch.is_autocast_enabled("cuda" if values[0].is_cuda else "cpu"):
            self._autocast(dtypes)
        if dtypes[0] in _HALVES:
            self._widen_weights(dtypes)
        return [at for at in given if dtypes[at] != given[at]]

    def _autocast(self, dtypes: dict[int, Any]) -> None:
        """A half that the op cannot take where it is becomes f32."""
        first = dtypes[0]
        halves = [at for at in dtypes if dtypes[at] in _HALVES]
        is_mixed = any(dtypes[at] != first for at in halves)
        if first in _HALVES and (self.prefers_f32 or first not in self._dtypes or is_mixed):
            dtypes[0] = torch.float32
        for at, wanted in zip(self._tensors, self._dtypes.get(dtypes[0], ()), strict=False):
            if at in halves and wanted == torch.float32:
                dtypes[at] = wanted

    def _widen_weights(self, dtypes: dict[int, Any]) -> None:
        """A half op reads all its weights as f32, or none."""
        weights = self._weights.get(dtypes[0], ())
        given = [(at, is_full) for at, is_full in weights if at in dtypes]
        wide = [is_full for at, is_full in given if dtypes[at] == torch.float32]
        for at, is_full in given if wide else ():
            if dtypes[at] == dtypes[0] and (any(wide) or not is_full):
                dtypes[at] = torch.float32
