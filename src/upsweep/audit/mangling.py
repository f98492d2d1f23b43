"""What a name mangled by the Itanium C++ ABI says about itself.

Rules match mangled names, since a demangler fails on a few real ones. Demangling is for display.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

GUARD = "_ZGV"

_NAME_START = re.compile(r"_Z(?:GR)?Z*(N[rVK]*[RO]?)?(S[tabsiod])?")
_LENGTH = re.compile(r"L?([0-9]{1,6})")
_LOCAL_NAME = re.compile(r"E([0-9]{1,6})(?=[A-Za-z_])")
_LOCAL_SUFFIX = re.compile(r"(B[0-9]+[a-z]\w*?)?(_[0-9]|__[0-9]+_)?")
_VERSIONED = re.compile(r"(?:CUB|THRUST|_V)_([0-9]{6})(?:_SM)?((?:_[0-9]{3,4})*)(?:_\w*)?")


@dataclass(frozen=True)
class CubBuild:
    version: str
    architectures: tuple[str, ...]

    def __str__(self) -> str:
        targets = f" for {' '.join(self.architectures)}" if self.architectures else ""
        return f"CUB {self.version}{targets}"


def guarded_by(guard: str) -> str:
    """The symbol of the data that a guard variable protects.

    >>> guarded_by("_ZGVZ3getvE5cache"), guarded_by("_ZGV7counter")
    ('_ZZ3getvE5cache', 'counter')
    """
    name = guard.removeprefix(GUARD)
    length = _LENGTH.match(name)
    # A variable in the global namespace is not mangled, though its guard is.
    if length and length.end() + int(length[1]) == len(name):
        return name[length.end() :]
    return "_Z" + name


@lru_cache(maxsize=4096)
def scope_of(symbol: str) -> tuple[str, ...]:
    """The leading namespaces, classes and function of a name, up to any template argument.

    >>> scope_of("_ZZN3cub11DeviceCountEvE5cache")
    ('cub', 'DeviceCount')
    """
    start = _NAME_START.match(symbol)
    if not start:
        return ()
    parts, position = ["std"] if start[2] else [], start.end()
    while length := _LENGTH.match(symbol, position):
        position = length.end() + int(length[1])
        parts.append(symbol[length.end() : position])
        if not start[1]:  # not nested: what follows is a parameter
            break
    return tuple(parts)


def split_local(symbol: str) -> tuple[str, str] | None:
    """The symbol of a function-local static's function, and the static's own name.

    >>> split_local("_ZZN3cub11DeviceCountEvE5cache")
    ('_ZN3cub11DeviceCountEv', 'cache')
    """
    if symbol.startswith("_ZZ"):
        for length in reversed(list(_LOCAL_NAME.finditer(symbol))):
            end = length.end() + int(length[1])
            if end <= len(symbol) and _LOCAL_SUFFIX.fullmatch(symbol, end):
                return "_Z" + symbol[3 : length.start()], symbol[length.end() : end]
    return None


def cub_wrapper(symbol: str) -> str | None:
    """The namespace around `cub` or `thrust`: empty if unwrapped, None for a name of neither."""
    if "3cub" in symbol or "6thrust" in symbol:
        scope = scope_of(symbol)
        for depth, part in enumerate(scope[:-1]):
            if part in ("cub", "thrust"):
                return "::".join(scope[:depth])
    return None


def is_cub(symbol: str) -> bool:
    return cub_wrapper(symbol) is not None


def cub_build(symbol: str) -> CubBuild | None:
    """What CUB's or Thrust's inline namespace tells. The two share their version numbers.

    >>> str(cub_build("_ZN3cub21CUB_300102_SM_750_80011EmptyKernelIvEEvv"))
    'CUB 3.1.2 for sm_75 sm_80'
    """
    for part in scope_of(symbol):
        if found := _VERSIONED.fullmatch(part):
            number = int(found[1])
            version = f"{number // 100_000}.{number // 100 % 1000}.{number % 100}"
            targets = (f"sm_{int(target) // 10}" for target in found[2].split("_")[1:])
            return CubBuild(version, tuple(targets))
    return None


def cub_builds(symbols: Iterable[str]) -> list[CubBuild]:
    """One for each version named, since a library's files may each add an architecture."""
    targets: dict[str, set[str]] = {}
    for build in filter(None, map(cub_build, filter(is_cub, symbols))):
        targets.setdefault(build.version, set()).update(build.architectures)
    return [
        CubBuild(version, tuple(sorted(targets[version], key=lambda name: (len(name), name))))
        for version in sorted(targets)
    ]
