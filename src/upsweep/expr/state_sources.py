"""What a traced function may not call: random generators, clocks and iterators.

A trace would call them once, for all items. Nothing here runs code that belongs to the value.
"""

import io
import re
from collections.abc import Iterator
from datetime import date
from functools import lru_cache
from types import BuiltinMethodType, FunctionType, MethodType, MethodWrapperType, ModuleType

from upsweep.expr import refusals

CLOCK_METHODS = frozenset({"now", "today", "utcnow"})  # of dates
RANDOM_METHODS = frozenset({"bernoulli", "multinomial", "sample"})  # of arrays

_CAPACITY = 4096
_BOUND_METHODS = MethodType, BuiltinMethodType, MethodWrapperType
_NAMED = type, FunctionType, BuiltinMethodType
_CYTHON = "cython_function_or_method"
_BY_NAME = {
    r"(_?random|secrets|numpy\.random|cupy\.random|torch\.distributions)\..*": refusals.RANDOM,
    r"torch\.(rand(n|int|perm)?(_like)?|normal|bernoulli|multinomial|poisson)": refusals.RANDOM,
    r"torch\._C\.Generator|(posix|nt)\.urandom|uuid\.uuid[14]": refusals.RANDOM,
    r"time\.(time|monotonic|perf_counter|process_time|thread_time)(_ns)?": refusals.CLOCK,
    r"time\.(gmtime|localtime|ctime|asctime|strftime)": refusals.CLOCK,
    # Not state, but as blind to a tracer: they test the type in C, where it cannot answer.
    r"pandas\..*\.is_(bool|complex|float|integer|scalar)": refusals.PANDAS_TYPE_TEST,
}


def refusal_of(value: object) -> str:
    """The message with which a use of this value is refused, or nothing."""
    owner = owner_of(value)
    if owner is None and is_named(value):
        return _by_name(*_name_of(value))
    if is_date_class(owner) and _name_of(value)[1] in CLOCK_METHODS:
        return refusals.CLOCK
    kind: type = type(value if owner is None else owner)
    return _by_class(kind)


def owner_of(value: object) -> object:
    """The object to which a method is bound, or None."""
    if type(value) not in _BOUND_METHODS and type(value).__name__ != _CYTHON:
        return None
    owner = getattr(value, "__self__", None)
    return None if type(owner) is ModuleType else owner


def is_named(value: object) -> bool:
    """Whether it is a function or a class, which has a name and a module of its own."""
    return issubclass(type(value), _NAMED) or type(value).__name__ == _CYTHON


def is_date_class(value: object) -> bool:
    return issubclass(type(value), type) and date in type.__getattribute__(value, "__mro__")


def _name_of(value: object) -> tuple[str, str]:
    return str(getattr(value, "__module__", "")), str(getattr(value, "__name__", ""))


@lru_cache(_CAPACITY)
def _by_class(kind: type) -> str:
    if issubclass(kind, Iterator) and not issubclass(kind, io.IOBase):
        return refusals.ITERATOR
    return max(_by_name(*_name_of(base)) for base in kind.__mro__)


@lru_cache(_CAPACITY)
def _by_name(module: str, name: str) -> str:
    whole = f"{module}.{name}"
    return next((why for pattern, why in _BY_NAME.items() if re.fullmatch(pattern, whole)), "")
