"""Finds out what is missing for GPU work, and says so in one sentence."""

from importlib import import_module

_INSTALL = 'run `pip install "upsweep[cu13]"` (or `upsweep[cu12]` with a CUDA 12 driver)'


class CudaError(RuntimeError):
    """The GPU software is missing, or the driver or the compiler refused a request."""


def require_extra() -> None:
    """Check for the Python packages and NVRTC, none of which needs a driver."""
    try:
        import_module("cuda.core")
        import_module("cuda.bindings.nvrtc").nvrtcVersion()
    except ModuleNotFoundError as error:
        raise CudaError(f"GPU arrays need Upsweep's CUDA extra: {_INSTALL}.") from error
    except (ImportError, OSError, RuntimeError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0]
        raise CudaError(f"Upsweep's CUDA extra does not load ({cause}): {_INSTALL}.") from error


def missing_driver() -> CudaError:
    return CudaError(
        "No NVIDIA driver was found: install one (on Ubuntu, `sudo ubuntu-drivers install`), "
        "or start the container with `--gpus all`."
    )


def outdated_driver(supported: int, needed: int) -> CudaError:
    remedy = ' or run `pip install "upsweep[cu12]"`' if supported == 12 else ""
    return CudaError(
        f"The NVIDIA driver supports CUDA {supported} but NVRTC is from CUDA {needed}: "
        f"update the driver{remedy}."
    )
