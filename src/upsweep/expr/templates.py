"""The library's own scalar functions: traced once for each set of types, and filled per call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from upsweep.expr import rules
from upsweep.expr.builder import Builder
from upsweep.expr.items import ItemType, RecordType, fields_of
from upsweep.expr.paths import explore, parameters_of
from upsweep.expr.tape import Tape
from upsweep.expr.values import Traced, node_of
from upsweep.ir.buffer import Buffer
from upsweep.ir.code import Code, Function
from upsweep.ir.dtypes import BOOL, INT64, DType


@dataclass(frozen=True, slots=True)
class Template:
    code: Code
    item: ItemType  # what it returns

    def bind(self, *slots: int, calls: Sequence[Function] = ()) -> Function:
        """Fill the template's own slots, and those of the functions it calls."""
        buffers: tuple[Buffer, ...] = ()
        for called in calls:
            slots += called.slots
            buffers += called.buffers
        return Function(self.code, slots, buffers)


def template(
    function: Callable[..., object],
    parameters: tuple[ItemType, ...],
    slots: tuple[DType, ...] = (),
    calls: tuple[Code, ...] = (),
    result: ItemType | None = None,
) -> Template:
    """Trace `function(*callables, *items, *slot values)`, baking its Python numbers in.

    There is a callable for each code in `calls`, from machine scalars to a tuple of them.
    """
    tape = Tape(None, parameters)
    items = parameters_of(tape)
    values = [Traced(tape, tape.slot(t, *[0] * len(fields_of(t))), t) for t in slots]
    callables = [_callable(tape, code) for code in calls]
    item, nodes = explore(tape, function, [*callables, *items, *values], result)
    return Template(tape.code(nodes), item)


def check(ok: Traced, record: Traced, what: object, value: object, bound: object) -> Traced:
    """Inside a template: write the error record where `ok` is false, and give `ok`."""
    tape = record.tape
    report = [node_of(tape, word, INT64) for word in (record, what, value, bound)]
    tape.add(rules.CHECK, node_of(tape, ok, BOOL), tape.guard(), *report)
    return ok


@cache
def cast_function(source: ItemType, target: ItemType) -> Function:
    return template(lambda value: value, (source,), result=target).bind()


def side_by_side(operators: Sequence[Function]) -> Function:
    """The operator on records that applies each of `operators` to its own fields."""
    if len(operators) == 1:
        return operators[0]
    function = _side_by_side(tuple([part.code for part in operators])).bind(calls=operators)
    function.commutative = all(part.commutative for part in operators)
    return function


@cache
def _side_by_side(codes: tuple[Code, ...]) -> Template:
    builder = Builder()
    lefts = [builder.parameters(code.fields) for code in codes]
    rights = [builder.parameters(code.fields) for code in codes]
    code = builder.finish(
        result
        for code, left, right in zip(codes, lefts, rights, strict=True)
        for result in builder.inline(code, left + right, builder.reserve_slots(code.slot_count))
    )
    return Template(code, RecordType(code.fields, None))


def _callable(tape: Tape, code: Code) -> Callable[..., tuple[Traced, ...]]:
    first_slot = len(tape.slots)
    tape.slots += [0] * code.slot_count

    def call(*arguments: object) -> tuple[Traced, ...]:
        nodes = [node_of(tape, *pair) for pair in zip(arguments, code.parameters, strict=True)]
        results = [rules.call(code, first_slot, place) for place in range(len(code.results))]
        guard = tape.guard()
        return tuple(Traced(tape, tape.add(rule, guard, *nodes), rule.dtype) for rule in results)

    return call
