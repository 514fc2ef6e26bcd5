"""Which half-precision arguments become f32 before an op sees them."""

from typing import Any

import torch

from axisfold.callable_op import Op
from axisfold.language.composition import weights_of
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

    def widen(self, values: list[Any]) -> None:
        """Replaces some of a call's arguments."""
        if torch.is_autocast_enabled("cuda" if values[0].is_cuda else "cpu"):
            self._autocast(values)
        if values[0].dtype in _HALVES:
            self._widen_weights(values)

    def _autocast(self, values: list[Any]) -> None:
        """A half that the op cannot take where it is becomes f32."""
        first = values[0].dtype
        halves = [
            at for at in self._tensors if values[at] is not None and values[at].dtype in _HALVES
        ]
        is_mixed = any(values[at].dtype != first for at in halves)
        if first in _HALVES and (first not in self._dtypes or is_mixed):
            values[0] = values[0].float()
        for at, wanted in zip(self._tensors, self._dtypes.get(values[0].dtype, ()), strict=False):
            if at in halves and wanted == torch.float32:
                values[at] = values[at].float()

    def _widen_weights(self, values: list[Any]) -> None:
        """A half op reads all its weights as f32, or none."""
        weights = self._weights.get(values[0].dtype, ())
        given = [(at, is_full) for at, is_full in weights if values[at] is not None]
        wide = [is_full for at, is_full in given if values[at].dtype == torch.float32]
        for at, is_full in given if wide else ():
            if values[at].dtype == values[0].dtype and (any(wide) or not is_full):
                values[at] = values[at].float()
