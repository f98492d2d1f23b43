"""A call as a node of PyTorch's autograd graph."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from upsweep.call.checks import lost_gradient
from upsweep.expr.closures import Closure, Frozen
from upsweep.expr.derivatives import is_inexact
from upsweep.frameworks.derivatives import gradients, needed
from upsweep.frameworks.outlines import Outline
from upsweep.frameworks.staged import Slot, Staged, dtype_of, fill, leaves, mapped
from upsweep.interop.torch import never_compiled, untracked
from upsweep.replay.keys import Kind, kind_of
from upsweep.replay.plans import Options

FUNCTIONS = Closure, Frozen

call_untracked: Callable[..., Any] = untracked(operator.call)


def is_tensor(value: object) -> bool:
    return isinstance(value, Tensor)


def is_float(array: object) -> bool:
    return is_inexact(dtype_of(array))


def _was_traced(value: object) -> bool:
    return type(value) is Closure or (type(value) is Frozen and bool(value.closures))


class Constants(NamedTuple):
    """What a call has besides tensors, and may change without a new `Node`."""

    numbers: tuple[object, ...]
    slots: tuple[tuple[int, ...], ...]  # of each function


class Node:
    """The form of a call and its result, which holds no tensor.

    Its inputs are the tensors among the call's values, then those that its functions capture.
    """

    def __init__(self, call: Staged, result: object) -> None:
        outputs = leaves(result)
        self.floats = [i for i, output in enumerate(outputs) if is_float(output)]
        call = call.kept(is_tensor) if self.floats else call
        values = call.leaves(FUNCTIONS)
        places = range(len(values))
        self.tensors = [i for i in places if is_tensor(values[i])]
        self.numbers = [i for i in places if kind_of(type(values[i])) is Kind.NUMBER]
        closures = {i: values[i].last for i in places if _was_traced(values[i])}
        inputs = [values[i] for i in self.tensors]

        def slot(array: object) -> object:
            inputs.append(array)
            return Slot(len(inputs) - 1)

        self.functions: dict[int, Closure] = {
            i: mapped(lambda array: slot(array) if is_tensor(array) else array, closure)
            for i, closure in closures.items()
        }
        slots = dict(zip(self.tensors, map(Slot, places), strict=False))
        others = enumerate([*self.numbers, *closures], len(inputs))
        slots |= {i: Slot(number) for number, i in others}
        rest = iter([slots.get(i, value) for i, value in enumerate(values)])
        self.template = call.mapped(
            lambda _: next(rest), dict.fromkeys(FUNCTIONS, lambda _: next(rest))
        )

        numbers = map(Slot, range(len(outputs)))
        self.form = mapped(lambda _: next(numbers), result)
        self.dtypes = list(map(dtype_of, (*inputs, *outputs)))
        # Only what the rule reads is saved, so the rest may be freed or overwritten.
        read, reads_result = needed(self.template)
        self.is_saved = [i in read or i >= len(self.tensors) for i in range(len(inputs))]
        self.is_saved += [reads_result or not is_float(output) for output in outputs]
        self.backward: Callable[[Any, Options], Any] = self._as_tensors

    def inputs(
        self, values: Sequence[Any], closures: Sequence[Closure]
    ) -> tuple[list[Tensor], Constants]:
        tensors = [values[i] for i in self.tensors]
        for closure in closures:
            tensors += filter(is_tensor, closure.arrays)
        numbers = tuple([values[i] for i in self.numbers])
        return tensors, Constants(numbers, tuple([closure.slots for closure in closures]))

    def inputs_of(self, call: Staged) -> tuple[list[Tensor], Constants]:
        values = call.leaves(FUNCTIONS)
        return self.inputs(values, [values[i].last for i in self.functions])

    def call(self, inputs: Sequence[object], constants: Constants) -> Staged:
        functions = [
            Frozen(None, [Closure(own.graph, slots, mapped(partial(fill, inputs), own.arrays))])
            for own, slots in zip(self.functions.values(), constants.slots, strict=True)
        ]
        return self.template.filled((*inputs, *constants.numbers, *functions))

    def result(self, outputs: Sequence[object]) -> Any:
        return mapped(partial(fill, outputs), self.form)

    def save(self, ctx: Any, arrays: Sequence[Tensor], constants: Constants) -> None:
        """`arrays` are the inputs and then the outputs."""
        saved, shapes = [], []
        for array, is_saved in zip(arrays, self.is_saved, strict=True):
            shapes.append(None if is_saved else tuple(array.shape))
            if is_saved:
                saved.append(array)
        ctx.state = self, shapes, constants
        ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(False)

    def gradients(
        self, arrays: Any, constants: Constants, flags: Any, cotangents: Any
    ) -> tuple[Tensor | None, ...]:
        """An array that was not saved comes as its shape. `cotangents` are for the floats."""
        pairs = zip(arrays, self.dtypes, strict=True)
        arrays = [Outline(x, dtype) if type(x) is tuple else x for x, dtype in pairs]
        inputs, outputs = arrays[: len(flags)], arrays[len(flags) :]
        g = mapped(dict(zip(self.floats, cotangents, strict=True)).get, self.form)
        wanted = [x if flag else None for x, flag in zip(inputs, flags, strict=True)]
        return tuple(gradients(self.call(inputs, constants), self.result(outputs), g, wanted))

    def _as_tensors(self, given: Any, _: Options) -> list[Tensor | None]:
        """A step that reads another library's array first gives that library's."""
        return [
            g if g is None or is_tensor(g) else torch.as_tensor(g) for g in self.gradients(*given)
        ]


@never_compiled
def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
    """Of a function that takes some state and a node's inputs, given the floats' cotangents."""
    node, shapes, constants = ctx.state
    saved = iter(ctx.saved_tensors)
    arrays = tuple([next(saved) if shape is None else shape for shape in shapes])
    return None, *node.backward((arrays, constants, ctx.needs_input_grad[1:], cotangents), {})


def jvp(ctx: Any, *_: object) -> tuple[None, ...]:
    node = ctx.state[0]
    if not node.floats:
        return (None,) * len(leaves(node.form))
    raise NotImplementedError(
        f"{node.template.name} has no forward-mode derivative: use reverse mode, "
        "or `upsweep.torch`, whose operators have both"
    )


def attached(node: Node, call: Staged, result: object) -> Any:
    """A result that is already computed, with the history that the call's tensors give it."""
    if not node.floats:
        return result
    if not is_tensor(leaves(result)[0]):
        remedy = ", or make the first array a tensor (if there is no array, pass `like=` one)"
        raise lost_gradient("a tensor beside another library's arrays", remedy)
    return tracked(node, *node.inputs_of(call), lambda: result)


def tracked(
    node: Node, inputs: list[Tensor], constants: Constants, run: Callable[[], object]
) -> Any:
    """What `run` gives with gradients off, with its history."""
    state = [node, constants, run]
    _apply(state, *inputs)
    return state[0]


class _Call(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, state: list[Any], *inputs: Tensor) -> tuple[Tensor, ...]:
        """Autograd gives the history to the very tensors, so the result is left in `state`."""
        node, constants, run = state
        state[0] = run()
        outputs = leaves(state[0])
        # One may be a slice of a temporary. If autograd knew, it would refuse in-place writes.
        if any(map(Tensor._is_view, outputs)):
            state[0] = mapped(lambda x: x.detach() if x._is_view() else x, state[0])
            outputs = leaves(state[0])
        node.save(ctx, (*inputs, *outputs), constants)
        return tuple([outputs[i] for i in node.floats])

    backward, jvp = staticmethod(backward), staticmethod(jvp)


_apply: Callable[..., object] = super(
    torch.autograd.Function, _Call
).apply  # without the checks for `torch.func`
