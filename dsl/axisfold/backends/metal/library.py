"""The files of a generated Metal library: kernels, launch plans, and the source as strings."""

import re
from collections.abc import Sequence

from axisfold.backends import Files, Options
from axisfold.backends.gpu.dialect import Spelling
from axisfold.backends.gpu.library import GpuLanguage
from axisfold.errors import ArgumentError
from axisfold.language.dtypes import F64
from axisfold.language.graph import Level, walk
from axisfold.language.program import Program
from axisfold.printing.declaration import Declaration
from axisfold.printing.host import Interface
from axisfold.printing.render import render

_STORED = {
    "f32": "float",
    "f16": "half",
    "bf16": "ushort",
    "i32": "int",
    "i64": "long",
    "u32": "uint",
}
_STORED |= {"i16": "short", "u16": "ushort", "u8": "uchar", "i8": "char", "bool": "uchar"}
_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)


def code_lines(source: str) -> list[str]:
    """Without comments, indentation or blank lines, which a program need not carry."""
    return [*filter(None, map(str.strip, _COMMENT.sub("", source).split("\n")))]


class Metal(GpuLanguage):
    title = "Metal"
    spelling = Spelling("metal", "device ", "thread ", "constant ", "threadgroup", _STORED, 1 << 16)
    interface = Interface(
        "_metal_plan", "fill", ["af_metal_limits limits", "af_metal_plan *plan"], False
    )

    def supports(self, program: Program) -> bool:
        """Metal has no f64. Scalars alone may use it, as the host computes with those."""
        on_device = walk(program.results, stop=lambda n: n.level <= Level.UNIFORM)
        return F64 not in [*(n.dtype for n in on_device), *(t.dtype for t in program.tensors)]

    def listing(self, declaration: Declaration) -> str:
        if supported := [*filter(self.supports, declaration.programs)]:
            return super().listing(declaration._replace(programs=supported))
        program = declaration.programs[0]
        raise ArgumentError(
            f"Metal has no f64, which {program.name} needs for {program.dtype} input; "
            "use f32, or the C backend"
        )

    def files(self, name: str, declarations: Sequence[Declaration], options: Options) -> Files:
        context = self.context(name, declarations)
        lines = code_lines(self.whole_text(context))
        return (
            self.planner_files(context, ".c")
            | self.kernel_files(context, ".metal")
            | {
                f"{name}_metal.c": render("metal/plans.c.j2", **context),
                f"{name}_metal_source.c": render("metal/sources.c.j2", lines=lines, **context),
            }
        )
