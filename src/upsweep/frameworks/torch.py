"""Takes over a call on tensors under autograd, a tracer or a transform of `torch.func`."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._C._functorch import TransformType, peek_interpreter_stack
from torch._functorch.autograd_function import VmapInfo
from torch.autograd import forward_ad

import upsweep as up
from upsweep.call.bounded import Bounded
from upsweep.call.checks import lost_gradient
from upsweep.call.tuples import tree_leaves, tree_map
from upsweep.expr.closures import Closure, closure_of
from upsweep.frameworks import autograd, operator, repeats
from upsweep.frameworks.autograd import Constants, Node, call_untracked, is_float, is_tensor
from upsweep.frameworks.batching import batched
from upsweep.frameworks.derivatives import unread
from upsweep.frameworks.outlines import outline
from upsweep.frameworks.sequences import as_long_as, counting, data_of, mapping, shape_of
from upsweep.frameworks.shapes import SHAPES
from upsweep.frameworks.staged import IN_PLACE, VIEW_CLASSES, Slot, Staged, leaves, mapped
from upsweep.interop.torch import TO_TORCH, is_watched, tracer
from upsweep.ir.dtypes import BOOL
from upsweep.views import lazy

_NEEDS_MEMORY = (
    "this call needs a tensor's memory, which it lacks while PyTorch traces or transforms a "
    "function: make the call outside that"
)

_is_transformed = torch._C._are_functorch_transforms_active


def take_over(function: Callable[..., Any], given: tuple[Any, ...], options: dict[str, Any]) -> Any:
    name = function.__name__
    is_eager = not (_is_transformed() or (is_watched() and tracer()))
    if name in _METHODS:
        return _METHODS[name](*given, **options)
    if name not in SHAPES:
        raise lost_gradient("a tensor") if is_eager else TypeError(_NEEDS_MEMORY)
    may_repeat = is_eager and forward_ad._current_level < 0
    key = repeats.key_for(name, given, options) if may_repeat else None
    if key and (result := repeats.repeated(key, function, given, options)) is not None:
        return result

    call = Staged.of(name, given, options)
    if "out" in options or "stream" in options:
        out, stream = (call.arguments.pop(option, None) for option in ("out", "stream"))
        if out is not None or stream is not None:
            return _placed(call, is_eager, out, stream)
        key = None  # its template would lack those two
    if name in IN_PLACE:
        return _in_place(call, _eager if is_eager else _staged)
    return _eager(call, key) if is_eager else _staged(call)


def _eager(call: Staged, key: Hashable = None) -> Any:
    """It runs untracked. Autograd hears of it afterwards, when what it captures is known."""
    frozen = call.frozen(_tracking)
    result = call_untracked(frozen.run)
    node = Node(frozen, result)
    result = autograd.attached(node, frozen, result)
    if key:
        repeats.remember(key, call, frozen, node)
    return result


def _tracking(*arguments: Any) -> Closure:
    """A function may derive the tensors that it reads from those that it captures."""
    if forward_ad._current_level >= 0:
        with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True):
            return closure_of(*arguments)
    torch._C._set_grad_enabled(True)
    try:
        return closure_of(*arguments)
    finally:
        torch._C._set_grad_enabled(False)


def _staged(call: Staged) -> Any:
    call = _specialised(call).frozen()
    form = outline(call, operator.example)
    call = call.mapped(_as_tensor)
    if not _is_transformed() or peek_interpreter_stack().key() == TransformType.Functionalize:
        return operator.called(call, form)
    node = Node(call, form)
    inputs, constants = node.inputs_of(call)
    return node.result(_Transformed.apply(_State(node, constants), *inputs))  # type: ignore[no-untyped-call]


def _as_tensor(value: object) -> object:
    return torch.tensor(value) if isinstance(value, np.ndarray) and value.ndim else value


def _specialised(call: Staged) -> Staged:
    """Of a compiler's symbols only integers stay so, and none that a function is traced with."""
    call = call.mapped(_fixed, _VIEWS)
    if "xs" in call.arguments:
        call.arguments["xs"] = _inputs(call.arguments["xs"])
    return call


def _fixed(value: Any) -> object:
    kind = {torch.SymFloat: float, torch.SymBool: bool}.get(type(value))
    return kind(value) if kind else value


def _inputs(xs: tuple[object, ...]) -> tuple[object, ...]:
    return tuple(int(x) if type(x) is torch.SymInt else x for x in xs)


def _fixed_view(view: lazy.View) -> lazy.View:
    members = {f.name: mapped(_fixed, getattr(view, f.name), _VIEWS) for f in fields(view)}
    # `torch.jit.trace` gives extents as tensors.
    members["shape"] = tuple(int(n) if is_tensor(n) else n for n in view.shape)
    if type(view) is lazy.Map:
        members["xs"] = _inputs(members["xs"])
    return type(view)(**members)


_VIEWS: dict[type, Callable[[Any], object]] = dict.fromkeys(VIEW_CLASSES, _fixed_view)


@dataclass
class _State:
    """No tuple, which `torch.func` would take apart."""

    node: Node
    constants: Constants


class _Transformed(torch.autograd.Function):
    """A call under `torch.func`, each of whose transforms unwraps the tensors for the next."""

    @staticmethod
    def forward(state: _State, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(leaves(state.node.call(inputs, state.constants).run()))

    @staticmethod
    def setup_context(ctx: Any, given: tuple[Any, ...], outputs: tuple[Tensor, ...]) -> None:
        state, *inputs = given
        state.node.save(ctx, (*inputs, *outputs), state.constants)
        ctx.mark_non_differentiable(*(y for y in outputs if not is_float(y)))

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        return autograd.backward(ctx, *(cotangents[i] for i in ctx.state[0].floats))

    jvp = staticmethod(autograd.jvp)

    @staticmethod
    def vmap(info: VmapInfo, dims: tuple[int | None, ...], state: _State, *inputs: Tensor) -> Any:
        pairs = list(zip(inputs, dims[1:], strict=True))
        arrays = [x if dim is None else x.movedim(dim, 0) for x, dim in pairs]
        template = state.node.call(list(map(Slot, range(len(inputs)))), state.constants)
        flags = [dim is not None for _, dim in pairs]
        return tuple(leaves(batched(_Tensors, template, arrays, flags, info.batch_size))), 0


class _Tensors:
    """What a batching rule needs of PyTorch."""

    broadcast_to = staticmethod(torch.broadcast_to)
    example = staticmethod(operator.example)

    @staticmethod
    def loop(function: Callable[..., Any], batches: list[Tensor]) -> Any:
        results = [function(*sample) for sample in zip(*batches, strict=True)]
        stacks = map(torch.stack, zip(*map(leaves, results), strict=True))
        return mapped(lambda _: next(stacks), results[0])


def _in_place(call: Staged, run: Callable[[Staged], Any]) -> Any:
    """The functional form, then PyTorch's own write, which it knows how to follow."""
    target = call.arguments["target"]
    if not all(map(is_tensor, tree_leaves(target))):
        raise TypeError(
            f"{call.name}: with a gradient, a tracer or `vmap`, `target` must be tensors"
        )
    if "target" not in unread(call.frozen()):
        call.arguments["target"] = tree_map(torch.clone, target)
    for old, new in zip(tree_leaves(target), tree_leaves(run(call)), strict=True):
        old.copy_(new)  # type: ignore[attr-defined]
    return target


def _placed(call: Staged, is_eager: bool, out: object, stream: object) -> Any:
    """Indices and counts have no gradient, so they may go anywhere."""
    name = "out" if stream is None else "stream"
    advice = "use the result" if stream is None else "make the call under `torch.cuda.stream`"
    if not is_eager:
        raise TypeError(f"{call.name}: `{name}` cannot be traced or batched: {advice}")
    if any(is_tensor(x) and x.requires_grad for x in leaves(out)):
        raise lost_gradient("`out`")
    if any(map(is_float, leaves(outline(call.frozen())))):
        raise ValueError(
            f"{call.name}: with `{name}` a gradient would be lost: {advice}, or pass `detach()`"
        )
    placed = {key: value for key, value in (("out", out), ("stream", stream)) if value is not None}
    return call_untracked(Staged(call.name, call.arguments | placed).run)


def _trim(x: Bounded, *, truncate: bool = False, stream: object = None) -> Any:
    """A selection, whose length a compiler knows to depend on the data."""
    if _is_transformed() and peek_interpreter_stack().key() == TransformType.Vmap:
        raise TypeError(
            "trim cannot be batched, as the samples' counts differ: trim outside `vmap`"
        )
    shape = shape_of(x)[:1]
    rows = as_long_as(lazy.Constant(shape, True, BOOL), x, keep_flag=not truncate)
    count = up.count(rows, like=next(filter(is_tensor, leaves(x))))  # it reports an overflow
    return up.select(data_of(x), mapping(np.less, counting(*shape), count))


def _on_device(x: Bounded, value: int, dtype: Any, *_: object) -> Tensor:
    beside = next(filter(is_tensor, leaves(x)))
    return torch.full((), value, dtype=TO_TORCH[dtype], device=beside.device)


_METHODS: dict[str, Callable[..., Any]] = {"trim": _trim, "_on_device": _on_device}
