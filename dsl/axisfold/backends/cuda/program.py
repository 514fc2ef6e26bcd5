"""An op's CUDA text at one dtype, and its compiled entry point."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from axisfold.backends import Files
from axisfold.backends.cuda.library import Cuda
from axisfold.backends.gpu.kinds import KINDS
from axisfold.backends.gpu.library import PLAN_SIZES
from axisfold.backends.gpu.plan import planner_library
from axisfold.backends.gpu.tuning import tune
from axisfold.backends.request import REQUEST, request_for
from axisfold.building.native import declared
from axisfold.calling.call import Call
from axisfold.language.program import Program
from axisfold.printing.declaration import Declaration, stem
from axisfold.printing.render import render

MAX_DEVICES = 32
_DRIVER = "cuda/driver.h.j2"


def driver_ffi() -> Any:
    return declared(_DRIVER, kind_count=len(KINDS), max_devices=MAX_DEVICES, **PLAN_SIZES)


def _entry_points(context: dict[str, Any]) -> Files:
    context = context | {"kind_count": len(KINDS), "max_devices": MAX_DEVICES}
    return {
        "af_cuda.c": render("cuda/entries.cu.j2", **context),
        "driver.h": render(_DRIVER, **context),
    }


class CudaProgram:
    def __init__(self, program: Program) -> None:
        self.source = Cuda().listing(Declaration([program]))
        tuned = tune(program)
        # By their place among the kinds.
        self.kernel_names = {
            [*KINDS].index(k.kind): f"af_{stem(program)}_{k.name}" for k in tuned.kernels
        }
        self.table_sizes = [n.attr * max(n.dtype.size, 4) for n in tuned.schedule.tables]
        library = planner_library(Cuda(), program, _entry_points)
        self.form = library.address(f"af_{stem(program)}_form")
        self.driver = driver_ffi().cast("af_driver *", library.address("af_real_driver"))
        self.driver_error = driver_ffi().cast("int (*)(void)", library.address("af_driver_error"))

    def launch(
        self,
        call: Call,
        scratch: Callable[[int], int],
        tensors: Sequence[tuple[int, list[int]]] | None = None,
        recording: Any = None,
    ) -> int:
        """On GPU 0, or into an af_recording. Returns an af_status.

        `scratch` gives the address of so many bytes.
        """
        ffi, request = declared(REQUEST), request_for(call, tensors)
        run, context = ffi.cast("af_form *", self.form).run, recording or ffi.NULL
        status = run(request, context)
        if status and request.scratch_size:
            request.scratch = ffi.cast("void *", scratch(request.scratch_size))
            status = run(request, context)
        return status


cuda_program = lru_cache(maxsize=256)(CudaProgram)
