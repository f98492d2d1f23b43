"""Objects that are built once per value, so that a kernel look-up hashes only identities."""

from typing import Any


class Interned(type):
    """Metaclass under which equal positional arguments give the very same instance."""

    def __init__(cls, *definition: Any) -> None:
        super().__init__(*definition)
        cls._instances: dict[tuple[object, ...], object] = {}

    def __call__(cls, *arguments: object) -> Any:
        try:
            return cls._instances[arguments]
        except KeyError:
            # setdefault lets racing threads agree on one instance.
            return cls._instances.setdefault(arguments, super().__call__(*arguments))
