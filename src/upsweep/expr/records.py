"""Records as a function sees them: tuples, whose fields may also be reached by name."""

from collections.abc import Iterable
from functools import cache
from operator import itemgetter
from typing import Any, SupportsIndex


class NamedRecord(tuple[object, ...]):
    """Gives `record.name` and `record["name"]`. Unlike a named tuple it takes any names."""

    __slots__ = ()
    _fields: tuple[str, ...]

    def __getitem__(self, key: str | SupportsIndex | slice) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if key not in self._fields:
            raise KeyError(f"the record has no field {key!r}, only {', '.join(self._fields)}")
        return super().__getitem__(self._fields.index(key))


def record_of(names: tuple[str, ...] | None, parts: Iterable[object]) -> tuple[object, ...]:
    return _record_class(names)(parts) if names else tuple(parts)


@cache
def _record_class(names: tuple[str, ...]) -> type[NamedRecord]:
    public = {name: at for at, name in enumerate(names) if not name.startswith("_")}
    members = {name: property(itemgetter(at)) for name, at in public.items()}
    return type("Record", (NamedRecord,), {**members, "__slots__": (), "_fields": names})
