"""The instruction sets, best first. Each has a table of helpers in templates/cpu/simd."""

from collections.abc import Sequence
from typing import NamedTuple

from axisfold.errors import ArgumentError

_GNU = "(defined(__GNUC__) || defined(__clang__))"  # clang-cl is only the second
_LITTLE = f"{_GNU} && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__"
_X86 = f"{_GNU} && defined(__x86_64__)"
_NEON_32 = "defined(__ARM_NEON) && !defined(__aarch64__)"
_ANY_128 = f"defined(__SSE2__) || defined(__wasm_simd128__) || ({_NEON_32})"
_ARM_64 = f"{_LITTLE} && defined(__aarch64__)"
_AVX512 = ("avx512f", "avx512bw", "avx512dq", "avx512vl", "bmi2", "fma")
_AVX2 = ("avx2", "fma", "f16c")
_AVX512_VNNI = ("__AVX512VNNI__", "-mavx512vnni")
_AVX_VNNI = ("__AVXVNNI__", "-mavxvnni")
_SDOT = ("__ARM_FEATURE_DOTPROD", "-march=armv8.2-a+dotprod")
_NEON = "#include <arm_neon.h>"
_HEADERS_128 = """#if defined(__SSE2__)
#include <emmintrin.h>
#elif defined(__wasm_simd128__)
#include <wasm_simd128.h>
#endif"""


class Target(NamedTuple):
    name: str
    lanes: int
    compiles_if: str = "1"
    features: tuple[str, ...] = ()  # beyond the compiler's baseline, so tested at run time
    preamble: str = ""
    shuffles_bytes: bool = False  # it looks up a table of bytes faster than a loop does
    dot_products: tuple[str, str] | None = None  # the macro and the flag of better ones for bytes

    @property
    def is_for_tests(self) -> bool:
        return self.name == "generic"

    @property
    def attribute(self) -> str:
        return ",".join(self.features)


TARGETS = {
    target.name: target
    for target in (
        Target("avx512", 16, _X86, _AVX512, shuffles_bytes=True, dot_products=_AVX512_VNNI),
        Target("avx2", 8, _X86, _AVX2, shuffles_bytes=True, dot_products=_AVX_VNNI),
        Target("neon", 4, _ARM_64, preamble=_NEON, shuffles_bytes=True, dot_products=_SDOT),
        Target("vector128", 4, f"{_LITTLE} && ({_ANY_128})", preamble=_HEADERS_128),
        # avx512's sixteen lanes with no intrinsics, to test that logic on any CPU.
        Target("generic", 16, _LITTLE, preamble='#pragma GCC diagnostic ignored "-Wpsabi"'),
        Target("scalar", 1),
    )
}
DEFAULT_TARGETS = ("avx512", "avx2", "neon", "vector128", "scalar")


def find_targets(names: Sequence[str]) -> list[Target]:
    if unknown := [name for name in names if name not in TARGETS]:
        raise ArgumentError(f"unknown target {unknown[0]!r}; the targets are {', '.join(TARGETS)}")
    return [target for target in TARGETS.values() if target.name in names]
