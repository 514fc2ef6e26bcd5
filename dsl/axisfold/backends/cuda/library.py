"""The files of a generated CUDA library."""

from collections.abc import Sequence

from axisfold.backends import Files
from axisfold.backends.gpu.dialect import Spelling
from axisfold.backends.gpu.library import GpuLanguage
from axisfold.printing.declaration import Declaration
from axisfold.printing.host import Door
from axisfold.printing.render import render

_STORED = {"f32": "float", "f64": "double", "i32": "int", "i64": "af::i64", "u32": "af::uint"}
_STORED |= {
    "f16": "af::ushort",
    "bf16": "af::ushort",
    "u8": "af::uchar",
    "i8": "signed char",
    "bool": "af::uchar",
}


class Cuda(GpuLanguage):
    title = "CUDA"
    spelling = Spelling("cuda", "", "", "const ", "__shared__", _STORED, 132 * 2048)
    door = Door("_cuda", "launch", ["void *scratch", "void *stream"])

    def files(
        self, name: str, declarations: Sequence[Declaration], targets: Sequence[str]
    ) -> Files:
        context = self.context(name, declarations)
        entries = {f"{name}_cuda.cu": render("cuda/entries.cu.j2", **context)}
        return self.planner_files(context, ".cu") | self.kernel_files(context, ".cuh") | entries
