"""The instruction sets, best first. Each has one header in templates/cpu/simd."""

from collections.abc import Sequence
from typing import NamedTuple

from axisfold.errors import ArgumentError

_GNU = "(defined(__GNUC__) || defined(__clang__))"  # clang-cl is only the second
_LITTLE = f"{_GNU} && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__"
_X86 = f"{_GNU} && defined(__x86_64__)"
_NEON_32 = "defined(__ARM_NEON) && !defined(__aarch64__)"
_ANY_128 = f"defined(__SSE2__) || defined(__wasm_simd128__) || ({_NEON_32})"


class Target(NamedTuple):
    name: str
    compiles_if: str = "1"
    features: tuple[str, ...] = ()  # beyond the compiler's baseline, so tested at run time

    @property
    def attribute(self) -> str:
        return ",".join(self.features)


TARGETS = {
    target.name: target
    for target in (
        Target("avx512", _X86, ("avx512f", "avx512bw", "avx512dq", "avx512vl", "bmi2", "fma")),
        Target("avx2", _X86, ("avx2", "fma", "f16c")),
        Target("neon", f"{_LITTLE} && defined(__aarch64__)"),
        Target("vector128", f"{_LITTLE} && ({_ANY_128})"),
        # avx512's sixteen lanes with no intrinsics, to test that logic on any CPU.
        Target("generic", _LITTLE),
        Target("scalar"),
    )
}
DEFAULT_TARGETS = ("avx512", "avx2", "neon", "vector128", "scalar")


def find_targets(names: Sequence[str]) -> list[Target]:
    if unknown := [name for name in names if name not in TARGETS]:
        raise ArgumentError(f"unknown target {unknown[0]!r}; the targets are {', '.join(TARGETS)}")
    return [target for target in TARGETS.values() if target.name in names]
