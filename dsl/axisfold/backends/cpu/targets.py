"""The instruction sets, best first. Each has one header in templates/cpu/simd."""

from collections.abc import Sequence
from typing import NamedTuple

from axisfold.errors import ArgumentError

_GNU = "defined(__GNUC__)"
_X86 = f"{_GNU} && defined(__x86_64__)"


class Target(NamedTuple):
    name: str
    compiles_if: str = "1"
    cpu_features: tuple[str, ...] = ()  # tested at run time
    implied_features: tuple[str, ...] = ()  # every CPU with the tested ones has these too

    @property
    def attribute(self) -> str:
        return ",".join(self.cpu_features + self.implied_features)

    @property
    def runs_if(self) -> list[str]:
        return [f'__builtin_cpu_supports("{feature}")' for feature in self.cpu_features] or ["1"]


TARGETS = {
    target.name: target
    for target in (
        Target("avx512", _X86, ("avx512f", "avx512bw", "avx512dq", "avx512vl"), ("bmi2", "fma")),
        Target("avx2", _X86, ("avx2", "fma"), ("f16c",)),
        Target("neon", f"{_GNU} && defined(__aarch64__) && !defined(__AARCH64EB__)"),
        # avx512's sixteen lanes with no intrinsics, to test that logic on any CPU.
        Target("generic", f"{_GNU} && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__"),
        Target("scalar"),
    )
}
DEFAULT_TARGETS = ("avx512", "avx2", "neon", "scalar")


def find_targets(names: Sequence[str]) -> list[Target]:
    if unknown := [name for name in names if name not in TARGETS]:
        raise ArgumentError(f"unknown target {unknown[0]!r}; the targets are {', '.join(TARGETS)}")
    return [target for target in TARGETS.values() if target.name in names]
