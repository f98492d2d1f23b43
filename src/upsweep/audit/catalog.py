"""What is known about particular statics: which do harm when shared, and which do none."""

from upsweep.audit.mangling import is_cub, scope_of, split_local

PYTORCH = {"at", "c10", "c10d", "caffe2", "tensorpipe", "torch"}
STANDARD = {"std", "__gnu_cxx"}
ERROR_CATEGORIES = {"cuda_category", "generic_category", "system_category"}


def is_stateless(symbol: str) -> bool:
    """Whether the object is empty, so that even skipping its initialisation changes nothing."""
    return scope_of(symbol)[:2] == ("Eigen", "fix")


def is_ptx_cache(symbol: str) -> bool:
    return "PtxVersionCacheTag" in symbol


def why_sharing_is_harmless(symbol: str) -> str | None:
    """Why one copy of this writable static serves every library, if that is known."""
    scope = scope_of(symbol)
    outermost = scope[0] if scope else ""
    variable = local[1] if (local := split_local(symbol)) else ""
    if is_stateless(symbol):
        return "it holds no state"
    if outermost == "nvtx3" or "nvtx3" in variable:
        return "it is a label for profilers"
    if is_cub(symbol):
        if ERROR_CATEGORIES.intersection(scope) or variable == "unknown_err":
            return "it only names errors"
        if "get_global_resource" in scope:
            return "it is Thrust's default memory resource, which holds no state"
        return None
    if outermost in STANDARD:
        return "it is the C++ standard library's, and the same for every user"
    if outermost in PYTORCH:
        return "it is PyTorch's, and meant to be shared"
    if outermost == "Eigen" and "manage_caching_sizes" in scope:
        return "it describes the processor, not a library"
    if outermost == "fmt" and "basic_data" in scope:
        return "it is one of fmt's constant tables"
    if outermost == "fast_float" and variable == "fmin":
        return "it is a constant, made volatile to test the rounding mode"
    return None


def is_cub_cache(symbol: str) -> bool:
    """Whether a writable static is one in which CUB or Thrust keeps what it has worked out."""
    return symbol.startswith("_ZZ") and is_cub(symbol) and not why_sharing_is_harmless(symbol)
