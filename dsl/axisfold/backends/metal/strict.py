"""A second opinion on .metal text from clang, whose C++ for OpenCL knows address spaces."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from axisfold.backends.metal.signatures import kernel_signatures
from axisfold.building.compiler import Compiler, write_files
from axisfold.errors import BuildError
from axisfold.printing.render import render

_FLAGS = [
    *("-x", "clcpp", "-cl-std=clc++2021", "--target=spir64", "-cl-single-precision-constant"),
    *("-cl-no-stdinc", "-nostdinc", "-I."),
    *("-Wno-unknown-attributes", "-Werror=c++17-extensions", "-Werror=pre-c++17-compat"),
    *("-fsyntax-only", "-fno-color-diagnostics", "-Xclang", "-ast-dump"),
]
_BUILT_IN_NAMES = (
    r"main|metal|vec|matrix|atomic(_(u?int|bool|ulong|float))?"
    r"|(packed_)?(bool|u?char|u?short|u?int|u?long|half|bfloat|float)([2-4](x[2-4])?)?"
)
_FORBIDDEN = {
    # After a friend function's parameters, clang prints a __generic that qualifies nothing.
    r"(Var|Field|Function)Decl .*'[^']*(?<!\) )__generic": (
        "a pointer or reference needs an address space"
    ),
    r"Decl .*'[^']*long long": "Metal has no long long",
    rf"(Var|Field|Function)Decl .* ({_BUILT_IN_NAMES}) '": "Metal reserves this name",
    r"LambdaExpr": "lambdas need Metal 3.2",
    r"-(public|protected|private) '": "Metal has no inheritance",
    r"^[|`]-VarDecl (?!.*__constant)": "a variable outside a function must be constant",
}


def check_strictly(source: str) -> None:
    """Raises BuildError for C++ that Metal would reject. Needs clang 16 or later, or $CLANG."""
    clang = Compiler.find("CLANG", "clang", "clang 16 or later")
    kernel_signatures(source, clang)
    with tempfile.TemporaryDirectory() as folder:
        stdlib = render("metal/metal_stdlib.j2", strict=True)
        write_files(Path(folder), {"kernels.metal": source, "metal_stdlib": stdlib})
        tree = clang.run([*_FLAGS, "kernels.metal"], Path(folder))
    for line in _explicit_lines(tree):
        for pattern, why in _FORBIDDEN.items():
            if re.search(pattern, line):
                raise BuildError(f"{why}: {line.lstrip('|`- ')}")


def _explicit_lines(tree: str) -> Iterator[str]:
    """The syntax tree's lines, without the members that clang declares by itself."""
    skipping_below = None
    for line in tree.splitlines():
        depth = len(line) - len(line.lstrip("|`- "))
        if skipping_below is not None and depth > skipping_below:
            continue
        skipping_below = depth if re.search(r"Decl .* implicit ", line) else None
        if skipping_below is None:
            yield line
