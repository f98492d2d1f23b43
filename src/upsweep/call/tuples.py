"""Nested tuples, which is how records of arrays are passed and returned."""

from collections.abc import Callable
from typing import Any


def tree_map(function: Callable[[Any], object], tree: object) -> Any:
    """The same tuples, with `function` applied to everything else in them."""
    if isinstance(tree, tuple):
        return tuple([tree_map(function, part) for part in tree])
    return function(tree)


def tree_leaves(tree: object) -> list[object]:
    if isinstance(tree, tuple):
        return [leaf for part in tree for leaf in tree_leaves(part)]
    return [tree]
