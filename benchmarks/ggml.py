"""Single nodes of the ggml that `pip install llama-cpp-python` compiles for this processor."""

import ctypes
from ctypes import c_bool, c_float, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np

LIBRARY = ctypes.CDLL(str(next(Path(llama_cpp.__file__).parent.glob("lib/libggml-cpu.*"))))
SPARE_BYTES = 32 << 20  # for a graph and its result


class Memory(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool))


def call(name: str, *arguments: Any, returns: Any = c_void_p) -> Any:
    function = LIBRARY[f"ggml_{name}"]
    function.restype = returns
    result = function(*arguments)
    return c_void_p(result) if returns is c_void_p else result


def bytes_of(tensor: c_void_p) -> np.ndarray:
    start = ctypes.cast(call("get_data", tensor), ctypes.POINTER(ctypes.c_uint8))
    return np.ctypeslib.as_array(start, (call("nbytes", tensor, returns=c_size_t),))


class Graph:
    """Takes tensors and then one node. Calling it computes the node."""

    def __init__(self, input_bytes: int, threads: int) -> None:
        self._context = call("init", Memory(input_bytes + SPARE_BYTES, None, False))
        self._backend = call("backend_cpu_init")
        call("backend_cpu_set_n_threads", self._backend, c_int(threads), returns=None)
        self._graph = call("new_graph", self._context)
        self._compute = LIBRARY.ggml_backend_graph_compute

    def tensor(self, stored: np.ndarray, kind: str, *shape: int) -> c_void_p:
        sizes = (c_int64 * len(shape))(*reversed(shape))
        number = c_int(gguf.GGMLQuantizationType[kind])
        tensor = call("new_tensor", self._context, number, c_int(len(shape)), sizes)
        bytes_of(tensor)[:] = stored.reshape(-1).view(np.uint8)
        return tensor

    def node(self, name: str, *arguments: c_void_p | float | None) -> None:
        passed = (c_float(a) if isinstance(a, float) else a for a in arguments)
        result = call(name, self._context, *passed)
        call("build_forward_expand", self._graph, result, returns=None)
        self._result = bytes_of(result).view(np.float32)

    def __call__(self) -> np.ndarray:
        self._compute(self._backend, self._graph)
        return self._result

    def close(self) -> None:
        call("backend_free", self._backend, returns=None)
        call("free", self._context, returns=None)
