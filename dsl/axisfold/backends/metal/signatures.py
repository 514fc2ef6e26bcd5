"""Reads kernels' signatures, and checks the attributes that a C++ compiler would skip."""

import re

from axisfold.backends.gpu.emulator_build import Parameter, preprocessed
from axisfold.building.compiler import Compiler, cpp_compiler
from axisfold.errors import BuildError

_THREAD_ATTRIBUTES = {
    *("thread_position_in_grid", "threads_per_grid"),
    *("threadgroup_position_in_grid", "threadgroups_per_grid"),
    *("thread_position_in_threadgroup", "thread_index_in_threadgroup", "threads_per_threadgroup"),
    *("simdgroup_index_in_threadgroup", "simdgroups_per_threadgroup"),
    *("thread_index_in_simdgroup", "threads_per_simdgroup"),
}
_BUFFER_SLOTS = 31
_KERNEL = re.compile(r"\bkernel\s+void\s+(\w+)\s*\((.*?)\)\s*\{", re.DOTALL)
_PARAMETER = re.compile(
    r"\s*(.*?)\s*([*&]?)\s*\b\w+\s*\[\[\s*(\w+)\s*(?:\((\d+)\))?\s*\]\]\s*", re.DOTALL
)


def kernel_signatures(source: str, compiler: Compiler | None = None) -> dict[str, list[Parameter]]:
    signatures = {}
    for name, text in _KERNEL.findall(preprocessed(source, compiler or cpp_compiler())):
        parameters = [_parameter(name, each) for each in text.split(",") if each.strip()]
        bindings = [(each.attribute, each.buffer) for each in parameters]
        if len(set(bindings)) < len(bindings):
            raise BuildError(f"kernel {name} uses one attribute or buffer index twice")
        signatures[name] = parameters
    return signatures


def _parameter(kernel: str, text: str) -> Parameter:
    def refusal(why: str) -> BuildError:
        return BuildError(f"kernel {kernel}, parameter `{text.strip()}`: {why}")

    match = _PARAMETER.fullmatch(text)
    if not match:
        raise refusal("each parameter needs one attribute")
    type_name, indirection, attribute, index = match.groups()
    if attribute == "buffer":
        if not indirection or not {"device", "constant"} & set(type_name.split()):
            raise refusal(
                "a buffer is a pointer or reference in the device or constant address space"
            )
        if index is None or int(index) >= _BUFFER_SLOTS:
            raise refusal(f"a buffer's attribute needs an index below {_BUFFER_SLOTS}")
        return Parameter(type_name, indirection == "&", attribute, int(index))
    if attribute not in _THREAD_ATTRIBUTES or index:
        raise refusal(f"unknown attribute {attribute}")
    if type_name != "uint" or indirection:
        raise refusal("thread attributes must agree in type and width, so each must be uint")
    return Parameter(type_name, False, attribute, None)
