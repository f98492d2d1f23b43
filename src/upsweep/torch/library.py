"""Declares an operator to `torch.library`, with its fake kernel and its derivatives.

`torch.library.custom_op` would do much the same, at several times the cost a call.
"""

from collections.abc import Callable, Iterable
from functools import wraps
from types import SimpleNamespace
from typing import Any, Generic, ParamSpec, Protocol, TypeAlias, TypeVar, TypeVarTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils import _python_dispatch
from torch.utils._pytree import tree_leaves, tree_map

from upsweep.expr.values import Traced as Traced
from upsweep.frameworks.operator import never_compiled as never_compiled
from upsweep.frameworks.operator import own_library
from upsweep.frameworks.operator import untracked as untracked
from upsweep.replay.autograd import recorded
from upsweep.replay.store import replayed, replayer
from upsweep.symbolic.primitives import eager_only, is_recording, query

Pair: TypeAlias = tuple[Tensor, Tensor]
Gradients: TypeAlias = tuple[Tensor | None, ...]
Function: TypeAlias = Callable[..., object]
Backward: TypeAlias = Callable[..., Gradients]

Arguments = TypeVarTuple("Arguments")
Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
FunctionT = TypeVar("FunctionT", bound=Function)


class Context(Protocol):
    """Autograd's `ctx`, on which an operator may also set attributes of its own."""

    saved_tensors: tuple[Tensor, ...]
    needs_input_grad: tuple[bool, ...]

    def save_for_backward(self, *tensors: Tensor | None) -> None: ...
    def save_for_forward(self, *tensors: Tensor | None) -> None: ...
    def mark_non_differentiable(self, *tensors: Tensor) -> None: ...
    def __getattr__(self, name: str) -> Any: ...
    def __setattr__(self, name: str, value: object) -> None: ...


def save(ctx: Context, *tensors: Tensor | None) -> None:
    """For both reverse and forward mode."""
    ctx.save_for_backward(*tensors)
    ctx.save_for_forward(*tensors)


_LIBRARY = own_library("upsweep")
OPERATORS: "dict[str, Operator[Any, *tuple[Any, ...]]]" = {}


class Operator(Generic[Result, *Arguments]):
    """Call it with every argument of its schema, by position.

    `kernel` is the bare function, for routes and other kernels. It must return new tensors, with
    the strides that the fake kernel gives. Autocast passes through, so the public function casts.
    An operator that works in place returns nothing and has no gradient.
    """

    def __init__(self, schema: str, kernel: Callable[[*Arguments], Result]) -> None:
        _LIBRARY.define(schema, tags=torch.Tag.pt2_compliant_tag)
        self.name = schema.partition("(")[0]
        self.kernel, self._full_name = kernel, f"{_LIBRARY.ns}::{self.name}"
        overload = getattr(getattr(torch.ops, _LIBRARY.ns), self.name).default
        self.overload: Callable[[*Arguments], Result] = overload
        self._transformable = self.overload  # until it has derivatives
        self._attach: Function | None = None
        in_place = "!" in schema
        self._inlined = kernel if in_place else _hiding_views(kernel)
        self._without_gradient = never_compiled(replayer(self._dispatch))
        registered = untracked(replayed(self._inlined))
        for key in ("CPU", "CUDA"):
            _LIBRARY.impl(self.name, registered, key)
        if in_place:
            self.fake(lambda *_: None)
            self.has_no_gradient()
        self.parameters = [argument.name for argument in overload._schema.arguments]
        OPERATORS[self.name] = self

    def __call__(self, *arguments: *Arguments) -> Result:
        if torch.compiler.is_compiling():
            if forward_ad._current_level < 0:
                return self.overload(*arguments)
            # The compiler would take each tangent for zero.
            torch._dynamo.graph_break(msg="upsweep.torch runs eagerly in forward mode")
        if is_transformed():
            return self._transformable(*arguments)
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments):
            is_plain = not (
                _is_observed() or is_traced() or torch._C._has_torch_function(arguments)
            )
            if is_plain and self._attach:
                return self._attach(*arguments, [])  # type: ignore[return-value]
            return self.overload(*arguments)
        return self._without_gradient(arguments, {})

    def _dispatch(self, *arguments: *Arguments) -> Result:
        """A plan skips the dispatcher, which has nothing to do for what can be recorded."""
        if is_recording() and not query(_is_observed):
            return recorded(self._inlined, self._attach, arguments)  # type: ignore[return-value]
        eager_only("the profiler or a mode is to see the operator")
        with torch._C._AutoDispatchBelowAutograd():  # its kernel is a second trip through Python
            return self.overload(*arguments)

    def fake(self, function: FunctionT) -> FunctionT:
        """Decorates the function that gives the results' shapes and types."""
        torch.library.register_fake(self._full_name, function, lib=_LIBRARY)
        return function

    def batch(self, rule: Function) -> None:
        """Takes a rule for `vmap`, as `torch.library` does. See `batching/`."""
        torch.library.register_vmap(self._full_name, rule, lib=_LIBRARY)

    def has_no_gradient(self) -> None:
        _LIBRARY.impl(self.name, torch.library.fallthrough_kernel, "Autograd")

    def differentiate(
        self, setup: Function, backward: Backward, jvp: Function | None = None
    ) -> None:
        """Takes `setup_context`, `backward` and `jvp` as `torch.autograd.Function` does.

        Each may read `ctx.saved_tensors` only once, which is all that checkpointing allows.
        `ctx.needs_input_grad` may be longer than the schema.
        """
        overload, setup = self.overload, never_compiled(setup)
        torch.library.register_autograd(
            self._full_name, backward, setup_context=setup, lib=_LIBRARY
        )

        # What `register_autograd` makes serves neither `torch.func` nor forward mode.
        def forward(*arguments: *Arguments) -> object:
            with torch._C._AutoDispatchBelowAutograd():
                results = overload(*arguments)
            return tuple(results) if isinstance(results, list) else results

        methods = {"forward": forward, "setup_context": setup, "backward": backward, "jvp": jvp}
        members: dict[str, object] = {name: staticmethod(f) for name, f in methods.items() if f}
        members["generate_vmap_rule"] = True
        function: Any = type(
            f"Operator_{_LIBRARY.ns}_{self.name}", (torch.autograd.Function,), members
        )
        self._transformable = function.apply

        # Both of those take several times as long to call as the plainest kind of function.
        def forward_and_setup(ctx: Context, *given: Any) -> object:
            """The last argument is a list, which holds the results if a plan has made them."""
            arguments, made = given[:-1], given[-1]
            results = made[0] if made else self._without_gradient(arguments, {})
            results = tuple(results) if type(results) is list else results
            setup(ctx, arguments, results)
            return results

        members = {
            "forward": staticmethod(never_compiled(forward_and_setup)),
            "backward": staticmethod(_replaying(backward)),
        }
        function = type(function.__name__, (torch.autograd.Function,), members)
        self._attach = super(torch.autograd.Function, function).apply  # type: ignore[misc]


def _replaying(backward: Backward) -> Function:
    """A `backward` that is replayed whole, as a function of what its context holds."""

    def of_parts(
        saved: object, needed: object, /, *grads: object, **attributes: object
    ) -> Gradients:
        ctx = SimpleNamespace(saved_tensors=saved, needs_input_grad=needed, **attributes)
        return backward(ctx, *grads)

    run = never_compiled(replayer(wraps(backward)(of_parts)))

    def call(ctx: Context, *grads: object) -> Gradients:
        if torch.is_grad_enabled() or torch.compiler.is_compiling():  # for a second derivative
            return *backward(ctx, *grads), None
        return *run((ctx.saved_tensors, ctx.needs_input_grad, *grads), vars(ctx)), None

    return call


def operator(
    schema: str,
) -> Callable[[Callable[[*Arguments], Result]], Operator[Result, *Arguments]]:
    """Decorates a kernel for CPU and CUDA tensors. The schema has no defaults and no `*`."""
    return lambda kernel: Operator(schema, kernel)


def public(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Has a function replayed from its entry, unless `torch.compile` is tracing it."""
    run = never_compiled(replayer(_detaching_views(function)))
    is_compiling = torch.compiler.is_dynamo_compiling

    @wraps(function)
    def call(*given: Parameters.args, **options: Parameters.kwargs) -> Result:
        return function(*given, **options) if is_compiling() else run(given, options)

    # The compiler caches by code, and gives up on code that it has compiled a few times.
    call.__code__ = call.__code__.replace(co_name=function.__name__)  # type: ignore[attr-defined]
    return call


def setting(read: Callable[[*Arguments], bool], *arguments: *Arguments) -> bool:
    """Reads one of PyTorch's settings, such as autocast, so that a plan guards on it."""
    return read(*arguments) if torch.compiler.is_compiling() else query(read, *arguments)


def as_sizes(lengths: Iterable[int]) -> list[int]:
    """For a `SymInt[]`. `torch.jit.trace` makes each length a tensor, and fails on such a list."""
    return [int(n) if isinstance(n, Tensor) else n for n in lengths]


def _is_observed() -> bool:
    return torch._C._is_torch_function_mode_enabled() or torch._C._autograd._profiler_enabled()


def is_traced() -> bool:
    """Whether a dispatch mode or `torch.jit.trace` is at work."""
    return _python_dispatch._is_in_torch_dispatch_mode or torch._C._is_tracing()


def is_transformed() -> bool:
    """Whether `torch.func` or forward-mode differentiation is at work."""
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def can_write_directly(target: Tensor, values: Tensor) -> bool:
    """Whether an operator that works in place may be called. If not, copy a new result back."""
    if torch.is_grad_enabled() and (target.requires_grad or values.requires_grad):
        return False
    if torch.compiler.is_compiling():
        return forward_ad._current_level < 0
    return not (is_transformed() or target.is_conj() or target.is_neg())


def _detaching_views(function: Callable[..., Result]) -> Callable[..., Result]:
    """Autograd refuses a tracked write to a view that was made with gradients off."""

    @wraps(function)
    def call(*given: object, **options: object) -> Result:
        result = function(*given, **options)
        views = {id(x) for x in tree_leaves(result) if isinstance(x, Tensor) and x._is_view()}
        if not views or setting(torch.is_grad_enabled) or is_transformed():
            return result
        views -= set(map(id, tree_leaves((given, options))))  # `out` is returned as it is
        detached: Result = tree_map(lambda x: x.detach() if id(x) in views else x, result)
        return detached

    return call


def _hiding_views(kernel: Function) -> Function:
    """A result may be a slice of a temporary. If autograd knew, it would refuse in-place writes."""

    @wraps(kernel)
    def call(*arguments: object) -> object:
        if is_recording():
            return tree_map(lambda x: x.detach() if x._is_view() else x, kernel(*arguments))
        with torch._C._AutoDispatchBelowADInplaceOrView():
            return kernel(*arguments)

    return call
