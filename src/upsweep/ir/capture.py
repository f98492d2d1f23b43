"""Errors that cross the waist between back ends and algorithms."""


class CaptureError(RuntimeError):
    """A call had to wait for the device while its stream was being captured in a CUDA graph."""
