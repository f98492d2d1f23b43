"""Reverse-mode differentiation of a traced function, on its tape.

A cotangent of None is a zero that is known while tracing, so sparse Jacobians cost only their
entries. That of a complex number is the pair of those of its parts, as in PyTorch.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from upsweep.expr import rules
from upsweep.expr.closures import Graph, Parameters, scalars_of
from upsweep.expr.items import fields_of, leaves_of
from upsweep.expr.partials import PARTIALS, Partial
from upsweep.expr.paths import explore, parameters_of
from upsweep.expr.promotion import loop_types
from upsweep.expr.tape import Tape
from upsweep.expr.values import Traced, assemble, node_of
from upsweep.ir.dtypes import BOOL, FLOAT8S, FLOAT32, FLOATS, HALVES, INT64, DType

Cotangent: TypeAlias = Traced | None
Flags: TypeAlias = tuple[bool, ...]

_NO_DERIVATIVE = (
    "`bitcast` has no derivative, and the function makes a float from the bits of a value that "
    "needs a gradient: use `np.frexp`, `np.ldexp` or `np.copysign`, or detach the value"
)


def is_inexact(dtype: DType) -> bool:
    return dtype in FLOATS or dtype in FLOAT8S or dtype.kind == "c"


def working(dtype: DType) -> DType:
    """The type of a cotangent."""
    return FLOAT32 if dtype in HALVES else dtype


class Read(NamedTuple):
    """A cotangent for one item of a captured array."""

    table: int
    position: Traced | None  # in row-major order, or -1; None for a 0-d array
    cotangent: Traced


class Evaluation:
    """A graph's nodes, copied to a tape on which the same slots mean the same."""

    def __init__(self, graph: Graph, tape: Tape, items: object) -> None:
        self.graph, self.tape = graph, tape
        pairs = zip(scalars_of(items), graph.inputs, strict=True)
        nodes = [node_of(tape, value, dtype) for value, dtype in pairs]
        for rule, operands, details in graph.nodes[len(nodes) :]:
            known = [nodes[operand] for operand in operands]
            if details:
                nodes.append(tape.leaf(rule.origin[1], rule.dtype, details))
            elif rule is rules.CHECK:  # the forward pass has reported it
                nodes.append(tape.add(rules.BOTH, *known[:2]))
            else:
                nodes.append(tape.add(rule, *known))
        types = (rule.dtype for rule, _, _ in graph.nodes)
        self.values = [Traced(tape, *pair) for pair in zip(nodes, types, strict=True)]

    def pull_back(
        self, cotangents: Sequence[Cotangent], inputs: Flags, tables: Flags
    ) -> tuple[list[Cotangent], list[Read]]:
        """From those of the results, the cotangents of the wanted input scalars and arrays."""
        graph, active = self.graph, _active(self.graph, inputs, tables)
        found: dict[int, Traced] = {}
        reads = []

        def add(node: int, cotangent: Cotangent) -> None:
            dtype = self.values[node].dtype
            if cotangent is not None and node in active and is_inexact(dtype):
                cotangent = converted(cotangent, working(dtype))
                found[node] = found[node] + cotangent if node in found else cotangent

        for node, cotangent in zip(graph.results, cotangents, strict=True):
            add(node, cotangent)
        for node in range(len(graph.nodes) - 1, len(inputs) - 1, -1):
            if node not in found:
                continue
            rule, operands, _ = graph.nodes[node]
            if rule.origin[0] == "load":
                reads.append(self._read(operands, found[node]))
                continue
            values = [self.values[operand] for operand in operands]
            parts = _parts(rule, found[node], self.values[node], values)
            for operand, part in zip(operands, parts, strict=True):
                add(operand, part)
        return [found.get(node) for node in range(len(inputs))], reads

    def _read(self, operands: tuple[int, ...], cotangent: Traced) -> Read:
        number, field, indices = _place(self.graph, operands[1])
        table = self.graph.tables[number]
        cotangent = _in_field(cotangent, working(table.dtype), field)
        if not indices:
            return Read(number, None, cotangent)
        position = self.values[indices[0]]
        for slot, index in enumerate(indices[1:], table.first_slot + 1):
            extent = Traced(self.tape, self.tape.leaf("slot", INT64, (slot,)), INT64)
            position = position * extent + self.values[index]
        return Read(number, where(self.values[operands[0]], position, -1), cotangent)


def derived(graph: Graph, parameters: Parameters, function: Callable[..., object]) -> Graph:
    """The trace of `function(evaluate, *items)`, where `evaluate(*items)` is an `Evaluation`.

    It takes the same slots and arrays as `graph`.
    """
    tape = Tape(None, parameters)
    arguments = [lambda *items: Evaluation(graph, tape, items), *parameters_of(tape)]
    item, results = explore(tape, function, arguments, None)
    return Graph(parameters, item, tuple(tape.nodes), results, graph.tables, ())


class Outputs(NamedTuple):
    """What a derivative returns: a cotangent for some inputs, then the reads of arrays."""

    inputs: tuple[int, ...]
    tables: tuple[int, ...]  # each with a cotangent, after a position unless the array is 0-d

    @staticmethod
    def of(
        inputs: Sequence[Cotangent], dtypes: Sequence[DType], reads: Sequence[Read]
    ) -> tuple["Outputs", tuple[Traced, ...]]:
        """The description, and the scalars to return."""
        given = {
            i: converted(value, dtypes[i]) for i, value in enumerate(inputs) if value is not None
        }
        rest = [value for read in reads for value in read[1:] if value is not None]
        return Outputs(tuple(given), tuple(read.table for read in reads)), (*given.values(), *rest)


@cache
def pullback(
    graph: Graph, given: Flags, inputs: Flags, tables: Flags
) -> tuple[Graph, Outputs] | None:
    """A function of the graph's parameters and the `given` results' cotangents. None if zero."""
    types = [working(dtype) for dtype, has in zip(leaves_of(graph.item), given, strict=True) if has]
    outputs = Outputs((), ())

    def function(evaluate: Callable[..., Evaluation], *items: Any) -> object:
        nonlocal outputs
        count = len(graph.parameters)
        cotangents = spread(items[count:], given)
        found, reads = evaluate(*items[:count]).pull_back(cotangents, inputs, tables)
        outputs, scalars = Outputs.of(found, graph.inputs, reads)
        return scalars or False

    made = derived(graph, (*graph.parameters, *types), function)
    return (made, outputs) if any(outputs) else None


def spread(values: Sequence[Traced], places: Flags) -> list[Cotangent]:
    """The values where a flag is true, and None elsewhere."""
    rest = iter(values)
    return [next(rest) if flag else None for flag in places]


def converted(cotangent: Traced, dtype: DType) -> Traced:
    return (cotangent if dtype.kind == "c" else cotangent.real).astype(dtype)


def where(condition: Traced, yes: object, no: object) -> Traced:
    chosen: Any = np.where(condition, yes, no)  # type: ignore[call-overload]
    return chosen  # type: ignore[no-any-return]


def times(cotangent: Traced, factor: Traced) -> Traced:
    """A zero cotangent gives zero, even from a branch that was not taken and holds a NaN."""
    product = cotangent * factor
    return where((product != product) & (cotangent == 0), 0, product)


def _parts(rule: rules.Rule, g: Traced, y: Traced, operands: list[Traced]) -> Iterator[Cotangent]:
    """The cotangent of each operand of one node."""
    match rule.origin:
        case ("ufunc_result", ufunc, place, *kinds):
            types = loop_types(ufunc, tuple(kinds))
            values = [v.astype(working(t)) for v, t in zip(operands, types, strict=False)]
            for partial in PARTIALS[(ufunc.__name__, place) if place else ufunc.__name__]:
                part = _chained(g, partial, y.astype(g.dtype), values)
                yield part.conj() if part is not None and ufunc is np.conjugate else part
        case ("select", _):
            yield from (None, where(operands[0], g, 0), where(operands[0], 0, g))
        case ("field", _, place):
            yield _in_field(g, operands[0].dtype, place)
        case ("joined", _):
            yield from (g.real, g.field(1))
        case ("bitcast", source, target) if source != target:
            raise TypeError(_NO_DERIVATIVE)
        case _:
            yield g


def _chained(g: Traced, partial: Partial, y: Traced, operands: list[Traced]) -> Cotangent:
    if partial is None:
        return None
    if not callable(partial):
        return g if partial == 1 else g * partial
    factor = partial(y, *operands)
    if factor.dtype == BOOL:
        return where(factor, g, 0)
    return times(g, factor.conj() if factor.dtype.kind == "c" else factor)


def _in_field(value: Traced, dtype: DType, place: int) -> Traced:
    """A number that has the value in one field, and zero in any other."""
    fields = fields_of(dtype)
    parts: list[Any] = [value if i == place else 0 for i in range(len(fields))]
    whole: Traced = assemble(dtype, parts)
    return whole


def _place(graph: Graph, address: int) -> tuple[int, int, list[int]]:
    """The array and the field that an address points into, and the nodes of its indices."""
    indices: list[int] = []
    while address not in graph.addresses:
        address, index, _ = graph.nodes[address][1]
        indices.insert(0, index)
    return *graph.addresses[address], indices


@cache
def _active(graph: Graph, inputs: Flags, tables: Flags) -> frozenset[int]:
    """The nodes that vary smoothly with what is wanted, or hold bits of something that does."""
    active = {node for node, wanted in enumerate(inputs) if wanted}
    for node, (rule, operands, _) in enumerate(graph.nodes):
        if rule.origin[0] == "load":
            varies = tables[_place(graph, operands[1])[0]]
        else:
            sources = [graph.nodes[at][0].dtype for at in operands if at in active]
            alike = (is_inexact(dtype) == is_inexact(rule.dtype) for dtype in sources)
            varies = bool(sources) and (rule.origin[0] == "bitcast" or any(alike))
        if varies and rule.dtype != BOOL:
            active.add(node)
    return frozenset(active)
