"""The files of a generated CUDA library."""

from collections.abc import Sequence

from axisfold.backends import Files, Options
from axisfold.backends.gpu.dialect import Spelling
from axisfold.backends.gpu.library import GpuLanguage
from axisfold.printing.declaration import Declaration
from axisfold.printing.host import Interface
from axisfold.printing.render import render

_STORED = {
    "f32": "float",
    "f64": "double",
    "f16": "ushort",
    "bf16": "ushort",
    "i32": "int",
    "i64": "long long",
    "u32": "uint",
    "i16": "short",
    "u16": "ushort",
    "u8": "uchar",
    "i8": "signed char",
    "bool": "uchar",
}


class Cuda(GpuLanguage):
    title = "CUDA"
    spelling = Spelling(
        "cuda",
        device="",
        thread="",
        constant="const ",
        shared="__shared__",
        stored=_STORED,
        busy_threads=132 * 2048,
        after_seek="settle",
        before_held_store="forget_bounds",
    )
    interface = Interface("_cuda", "launch", ["void *scratch", "void *stream"])

    def files(self, name: str, declarations: Sequence[Declaration], options: Options) -> Files:
        context = self.context(name, declarations)
        entries = {f"{name}_cuda.cu": render("cuda/entries.cu.j2", **context)}
        return self.planner_files(context, ".cu") | self.kernel_files(context, ".cuh") | entries
