"""The elementary functions, as helpers for Metal and CUDA."""

from dataclasses import replace
from functools import cache

from axisfold.backends.gpu.dialect import GPU
from axisfold.language.definitions import ALGORITHMS, Algorithm
from axisfold.language.dtypes import F32
from axisfold.printing.functions import Style, printed
from axisfold.printing.helpers import Helper

_MACHINE_FORMS = {
    "bits": "as_type<int>({})",
    "from_bits": "as_type<float>({})",
    "fused": "fma({}, {}, {})",
    "max_fast": "maximum({}, {})",
    "min_fast": "minimum({}, {})",
}
_METAL = Style(replace(GPU, functions={**GPU.functions, **_MACHINE_FORMS}), "AF_FUNCTION", None)


def _forwarding(name: str, algorithm: Algorithm, number: str, callee: str) -> str:
    parameters = ", ".join(f"{number} {each}" for each in algorithm.parameters)
    arguments = ", ".join(algorithm.parameters)
    return f"AF_FUNCTION {number} {name}({parameters}) {{ return {callee}({arguments}); }}"


@cache
def metal_functions() -> dict[str, Helper]:
    """Those that Metal lacks follow their algorithms."""
    table = {}
    for name, algorithm in ALGORITHMS.items():
        if algorithm.metal:
            text = _forwarding(name, algorithm, "float", f"metal::precise::{algorithm.metal}")
            table[name] = Helper(name, text, ())
        else:
            table[name] = printed(name, algorithm, F32, _METAL)
    return table


def cuda_functions(has_f64: bool) -> dict[str, Helper]:
    """--use_fast_math redirects expf and the like, but not the math library's own names."""
    table = {}
    for name, algorithm in ALGORITHMS.items():
        if algorithm.libm:
            own = f"__nv_{algorithm.libm}f"
            floats = ", ".join("float" for _ in algorithm.parameters)
            table[own] = Helper(own, f'extern "C" __device__ float {own}({floats});', ())
            overloads = [_forwarding(name, algorithm, "float", own)]
            if has_f64:
                overloads.append(_forwarding(name, algorithm, "double", f"::{algorithm.libm}"))
            table[name] = Helper(name, "\n".join(overloads), (own,))
    return table
