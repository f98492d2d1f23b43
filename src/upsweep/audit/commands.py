"""The `audit`, `isolate` and `lint` commands."""


def audit() -> None:
    """Find the C++ statics that shared libraries share by accident."""
    raise NotImplementedError


def isolate() -> None:
    """Copy a library or wheel with its hazardous statics hidden."""
    raise NotImplementedError


def lint() -> None:
    """Find Thrust algorithm calls and unwrapped CUB in C++ and CUDA source."""
    raise NotImplementedError
