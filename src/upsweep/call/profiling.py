"""NVTX ranges round the public functions, if `UPSWEEP_NVTX=1` when Upsweep is imported."""

import os
import warnings
from collections.abc import Iterable
from importlib import import_module
from types import FunctionType


def annotate_if_asked(namespace: dict[str, object], names: Iterable[str]) -> None:
    if os.environ.get("UPSWEEP_NVTX", "") in ("", "0"):
        return
    try:
        nvtx = import_module("nvtx")
    except ImportError:
        warnings.warn(
            "UPSWEEP_NVTX is set, but has no effect until `pip install nvtx`", stacklevel=2
        )
        return
    for name in names:
        if type(namespace[name]) is FunctionType:
            namespace[name] = nvtx.annotate(name, domain="upsweep")(namespace[name])
