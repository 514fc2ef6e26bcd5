"""The interpreter as one correct backend among many, in the op's own precision."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from axisfold.interpreter import Interpreter, joined_windows
from axisfold.language.dtypes import F32, DType, register_type
from axisfold.language.graph import Fold, Level, Node
from axisfold.language.primitives import Array, primitive


class Witness(Interpreter):
    """Run 0 is plain evaluation. Later ones take the liberties that a backend has: another order
    of folding, the last bits of a function, and on a GPU the flushing of subnormals."""

    def __init__(
        self, shape: tuple[int, int, int], arguments: Mapping[str, Any], run: int, may_flush: bool
    ) -> None:
        super().__init__(shape, arguments)
        self._random, self._run = np.random.default_rng(run), run
        self._ulps = run % 3
        self._flushes = may_flush and run % 2 == 1

    @staticmethod
    def held_in(dtype: DType) -> np.dtype[Any]:
        return register_type(dtype).numpy if dtype.is_float else dtype.numpy

    def compute(self, n: Node, operands: list[Any]) -> Array:
        if primitive(n.op).ulps:  # NumPy's own f32 functions are a few ulp off
            operands = [operand.astype(np.float64) for operand in operands]
        value = super().compute(n, operands)
        if not n.dtype.is_float or n.level <= Level.ENTRY or not self._run:
            return value
        width = np.finfo(value.dtype)
        if n.op in ("maximum", "minimum"):  # which zero wins a tie is unspecified
            return np.where(operands[0] == operands[1], operands[self._run // 2 % 2], value)
        moved, size = value, self._ulps * float(width.eps)
        if size and primitive(n.op).ulps:  # equal arguments give equal results, and exp(0) is 1
            fraction = np.where(np.isfinite(operands[0]), np.frexp(operands[0])[0], 0)
            phase = fraction * 1e4 * self._run**2  # even steps could circle among a few errors
            moved = value * (1 + np.sin(phase) * 2 * size)
        elif size and primitive(n.op).rounds and n.level == Level.STATE:
            moved = value * (1 + self._random.uniform(-size, size, value.shape))
        if self._flushes and register_type(n.dtype) is F32:
            moved = np.where(abs(moved) < width.tiny, moved * 0, moved)
        return np.asarray(moved, value.dtype)

    def fold(self, fold: Fold, parts: list[Array]) -> list[Array]:
        if not self._run or not fold.rounds:
            return super().fold(fold, parts)
        # Sorting gathers the large values, so that whatever can overflow or absorb does.
        leader = max(parts, key=lambda part: part.strides[1] != 0)
        keys = (self._random.random(leader.shape), np.abs(leader.astype(float)), leader)
        if self._run % 4:
            order = np.argsort(keys[self._run % 4 - 1], axis=1)
            parts = [np.take_along_axis(part, order, axis=1) for part in parts]
            leader = np.take_along_axis(leader, order, axis=1)
        if self._run % 5 == 4:  # each lane starts at the identity, which may overflow a formula
            parts = self.combine(fold, self.identity(fold), parts, stepping=True)
        # One sort of value may overflow among itself, before it meets the rest.
        apart = (np.abs(leader.astype(float)) > 1, leader > 0)[self._run // 4 % 2]
        return self.combine(fold, self._among(apart, fold, parts), self._among(~apart, fold, parts))

    def running(self, fold: Fold, parts: list[Array]) -> list[Array]:
        if not self._run or not fold.rounds:
            return super().running(fold, parts)
        if self._run % 3 < 2 or parts[0].shape[1] < 2:
            found = self._regrouped(fold, parts)
            return self._stepped(fold, found, parts) if self._run % 5 == 4 else found
        # A block of any length may be scanned by itself, and so overflow or underflow by itself.
        cut = self._random.integers(1, parts[0].shape[1])
        head = self._regrouped(fold, [part[:, :cut] for part in parts])
        tail = self._regrouped(fold, [part[:, cut:] for part in parts])
        tail = self.combine(fold, [part[:, -1:] for part in head], tail)
        return [np.concatenate(pair, axis=1) for pair in zip(head, tail, strict=True)]

    def window(self, fold: Fold, parts: list[Array], size: int) -> list[Array]:
        if not self._run or not fold.rounds:
            return super().window(fold, parts, size)
        if self._run % 5 == 4:  # a backend may pad the start with identities, or begin with one
            parts = self.combine(fold, self.identity(fold), parts)
        if size == 1:
            return parts
        later = int(self._random.integers(1, size))
        halves = super().window(fold, parts, size - later), super().window(fold, parts, later)
        return joined_windows(partial(self.combine, fold), *halves, later)

    def _regrouped(self, fold: Fold, parts: list[Array]) -> list[Array]:
        # Identities in front shift which neighbours meet first.
        lead, count = self._run % 7, parts[0].shape[1]
        pairs = zip(self.identity(fold), parts, strict=True)
        parts = [np.concatenate([np.repeat(e, lead, axis=1), part], axis=1) for e, part in pairs]
        if self._run % 2:
            return [part[:, lead:] for part in self.blocked(fold, self.identity(fold), parts)]
        for gap in (1 << bit for bit in range((lead + count).bit_length())):
            later = self.combine(fold, [p[:, :-gap] for p in parts], [p[:, gap:] for p in parts])
            for part, found in zip(parts, [each.copy() for each in later], strict=True):
                part[:, gap:] = found
        return [part[:, lead:] for part in parts]

    def _stepped(self, fold: Fold, found: list[Array], parts: list[Array]) -> list[Array]:
        """Each short run goes on from the total before it, and so inherits that total's NaN."""
        width, results = 4 << self._run // 5 % 4, [each.copy() for each in found]
        state = [each[:, width - 1 :: width] for each in found]
        for at in range(width, 2 * width):
            elements = [part[:, at::width] for part in parts]
            state = self.combine(fold, [s[:, : elements[0].shape[1]] for s in state], elements)
            for result, value in zip(results, state, strict=True):
                result[:, at::width] = value
        return results

    def _among(self, chosen: Array, fold: Fold, parts: list[Array]) -> list[Array]:
        pairs = zip(parts, self.identity(fold), strict=True)
        return super().fold(fold, [np.where(chosen, part, identity) for part, identity in pairs])
