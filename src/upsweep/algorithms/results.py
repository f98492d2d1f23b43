"""The named tuples that the functions return."""

from typing import Generic, NamedTuple

from upsweep.typing import ArrayT


class KeysValues(NamedTuple, Generic[ArrayT]):
    keys: ArrayT
    values: ArrayT


class ValuesIndices(NamedTuple, Generic[ArrayT]):
    values: ArrayT
    indices: ArrayT


class ValuesCounts(NamedTuple, Generic[ArrayT]):
    values: ArrayT
    counts: ArrayT


class ValuesInverse(NamedTuple, Generic[ArrayT]):
    values: ArrayT
    inverse_indices: ArrayT


class UniqueAll(NamedTuple, Generic[ArrayT]):
    values: ArrayT
    indices: ArrayT
    inverse_indices: ArrayT
    counts: ArrayT


class CountsEdges(NamedTuple, Generic[ArrayT]):
    counts: ArrayT
    edges: ArrayT


class MinMax(NamedTuple, Generic[ArrayT]):
    min: ArrayT
    max: ArrayT


class Partition(NamedTuple, Generic[ArrayT]):
    items: ArrayT
    count: ArrayT  # type: ignore[assignment]  # it hides `tuple.count`


class Expansion(NamedTuple, Generic[ArrayT]):
    segments: ArrayT
    ranks: ArrayT
