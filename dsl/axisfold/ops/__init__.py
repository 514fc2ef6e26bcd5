"""The built-in ops, written in the public language. A module is traced when first used."""

import importlib
from typing import TYPE_CHECKING

_MODULES = {
    "elementwise": "gelu silu spatial_product",
    "normalization": "add_rms_norm layer_norm rms_norm",
    "order_statistics": "median quantile",
    "positions": "argmax argmin top_k",
    "reductions": "all any max mean min prod sum",
    "scans": "cummax cummin cumprod cumsum logcumsumexp moving_mean",
    "softmaxes": "cross_entropy log_softmax logsumexp masked_softmax softmax softmax_qu8",
    "statistics": "l1_norm l2_norm nanmean nanstd std sum_square var",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = sorted(_HOMES)

if TYPE_CHECKING:
    from axisfold.callable_op import Op


def __getattr__(name: str) -> "Op":
    if name not in _HOMES:
        raise AttributeError(f"there is no built-in op {name!r}; there are {', '.join(__all__)}")
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
