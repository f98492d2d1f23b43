"""Placeholders for tensors, on which the Python of `upsweep.torch` runs as it does on real ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Self, cast

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils import _python_dispatch
from torch.utils._pytree import tree_leaves

from upsweep.interop import libraries
from upsweep.interop.float_mode import TINY
from upsweep.interop.torch import FROM_TORCH, LIBRARY, TO_TORCH, torch_device
from upsweep.ir import layout
from upsweep.ir.buffer import HOST, Buffer, Library, row_major_strides
from upsweep.ir.dtypes import DType
from upsweep.replay.arrays import (
    ADAPTER,
    SPECIALISED,
    Arrays,
    Description,
    Extents,
    Placeholder,
    Shape,
)
from upsweep.replay.tensor_views import VIEWS, Window
from upsweep.symbolic.primitives import query
from upsweep.symbolic.symbols import Unrecordable

if TYPE_CHECKING:
    from upsweep.replay.recorder import Recorder

# PyTorch's operators that a plan may call. Each gives one tensor, which these may not copy:
_VIEWS = {
    *("__getitem__", "as_strided", "atleast_1d", "detach", "expand", "expand_as", "flatten"),
    *("movedim", "narrow", "permute", "reshape", "select", "squeeze", "t", "transpose"),
    *("unflatten", "unsqueeze", "view", "view_as"),
    *("bool", "contiguous", "double", "float", "long", "to"),
}
_COPIES = {
    *("cat", "clone", "empty_like", "gather", "index_select", "masked_fill", "new_empty_strided"),
    *("new_full", "new_ones", "new_zeros", "pad", "scatter", "stack", "where", "zeros_like"),
    *("__add__", "__mul__", "__neg__", "__sub__", "__truediv__", "__and__", "clamp", "diff"),
    *("__eq__", "__ge__", "__gt__", "__le__", "__lt__", "__ne__", "isnan"),
}
_IN_PLACE = {"copy_", "fill_", "masked_fill_", "scatter_", "zero_"}
# Of all those, the ones whose results autograd never tracks:
_NO_HISTORY = {
    *("bool", "detach", "empty_like", "long", "new_empty_strided", "new_full", "new_ones"),
    *("new_zeros", "zeros_like"),
}

_GUARDS: Any = torch._C._dynamo.guards  # its stubs lack the allocators


class TensorPlaceholder(Placeholder, Tensor):  # type: ignore[misc, override]
    """Whatever it does not define reaches `__torch_function__`, which stops the recording."""

    name = ""
    is_view = False  # it may be one, for all we know
    is_tracked = False  # by autograd, if its type allows
    is_meta = is_nested = is_sparse = False

    def __new__(cls, *_: object) -> Self:
        return Tensor._make_subclass(cls, _NOTHING)

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., object],
        _: object,
        given: tuple[Any, ...] = (),
        options: dict[str, object] | None = None,
    ) -> object:
        name, options = getattr(function, "__name__", ""), options or {}
        arrays = next(x for x in tree_leaves((given, options)) if type(x) is cls).arrays
        if function is torch._assert_async:
            arrays.tape.effect(partial(arrays.tape.call, function, *given, **options))
            return None
        if name not in _VIEWS | _COPIES or "out" in options:
            raise Unrecordable(f"it calls PyTorch's {name}")
        return _applied(arrays, name, function, *given, **options)

    @property
    def shape(self) -> Extents:  # type: ignore[override]
        return Extents(self.buffer().shape)

    @property
    def dtype(self) -> torch.dtype:  # type: ignore[override]
        dtype: torch.dtype = TO_TORCH[self.buffer().dtype]
        return dtype

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return torch_device(self.arrays.device)

    @property
    def is_cuda(self) -> bool:  # type: ignore[override]
        return self.arrays.device != HOST

    @property
    def requires_grad(self) -> bool:  # type: ignore[override]
        """With gradients off, no tensor counts as needing one."""
        return self.is_tracked and (self.is_floating_point() or self.is_complex())

    def lazily_detached(self) -> TensorPlaceholder:
        """As `detach`, but the plan calls that only where it needs the tensor itself."""
        if not self.is_tracked:
            return self
        made = TensorPlaceholder(self.arrays, f"{self.name}.detach()", False)
        made.description, made.base = self.described(), self.root
        return made

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return self.shape.numel()

    def element_size(self) -> int:
        return self.buffer().dtype.itemsize

    def stride(self, dim: int | None = None) -> Any:
        steps = tuple(stride // self.element_size() for stride in self.buffer().strides)
        return steps if dim is None else steps[dim]

    def is_contiguous(self) -> bool:  # type: ignore[override]
        return layout.is_contiguous(self.buffer())

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    def is_complex(self) -> bool:
        return self.dtype.is_complex

    def conj(self) -> Self:
        if self.is_complex():
            raise Unrecordable("it makes a conjugated view")
        return self

    def is_conj(self) -> bool:
        return not self.buffer()

    is_neg = is_conj  # there is no buffer for either kind of view

    def _is_view(self) -> bool:
        return self.is_view

    def new_empty(self, *shape: Any, dtype: torch.dtype | None = None) -> Any:  # type: ignore[override]
        extents = tuple(shape[0] if isinstance(shape[0], tuple | list) else shape)
        if any(extent < 0 for extent in extents):
            raise Unrecordable("a shape is negative")
        return self.arrays.empty(extents, FROM_TORCH[dtype or self.dtype], self.arrays.device).owner

    def through(
        self, window: Window, expression: str, dtype: DType | None = None
    ) -> TensorPlaceholder:
        """A view, which the plan makes only where it needs the tensor itself."""
        buffer, tape = self.buffer(), self.arrays.tape
        size, root = buffer.dtype.itemsize, self.root
        address = buffer.address + window.offset * size
        if self.is_new:  # no one else has its base, so autograd need not know that it has one
            offset = (address - root.buffer().address) // size
            expression = tape.call(_GUARDS._reinterpret_tensor, root, *window[:2], offset)
        made = TensorPlaceholder(self.arrays, expression, self.is_new)
        strides = tuple(step * size for step in window.strides)
        made.description = (
            address,
            tuple(window.shape),
            strides,
            buffer.dtype if dtype is None else dtype,
        )
        made.base, made.is_view, made.is_tracked = root, not self.is_new, self.is_tracked
        return made

    def item(self) -> Any:
        if self.is_floating_point() or self.is_complex():
            raise Unrecordable("the host reads a float")
        self.arrays.tape.wait()
        return self.arrays.tape.answer(f"{self.name}.item()")

    def unbind(self, dim: int = 0) -> tuple[Any, ...]:
        return tuple(self.select(dim, index) for index in range(self.shape[dim]))


_NOTHING = torch.empty(0, device="meta")


def any_tracked(values: Iterable[object]) -> bool:
    is_tracked = any(type(x) is TensorPlaceholder and x.is_tracked for x in values)
    if is_tracked and not torch.is_grad_enabled():
        raise Unrecordable("it turns gradients off")
    return is_tracked


def _applied(
    arrays: Arrays, name: str, function: Callable[..., object], *given: Any, **options: object
) -> object:
    leaves = tree_leaves((given, options))
    if any(isinstance(x, Tensor) and type(x) is not TensorPlaceholder for x in leaves):
        raise Unrecordable("it uses a tensor that the host made")
    if name != "pad" and any(isinstance(x, torch.device | str) for x in leaves):
        raise Unrecordable("it may move a tensor")
    line, first = partial(arrays.tape.call, function, *given, **options), given[0]
    is_tracked = any_tracked(leaves) and name not in _NO_HISTORY
    if name in _IN_PLACE:
        if is_tracked:
            raise Unrecordable("autograd tracks a write")
        arrays.tape.effect(line, writes=not first.is_new)
        return first
    if name in _VIEWS and not options and first.description:
        view = _described_view(name, line, *given)
        if view is not None:
            return view
    # A tracked tensor's views must be PyTorch's own, so it never counts as new.
    is_new = not is_tracked and (name in _COPIES or first.is_new)
    may_run_hooks = is_tracked and (name in _COPIES or name == "__getitem__")  # of saved tensors
    made = cast(TensorPlaceholder, arrays.made_by(line, is_new, writes=may_run_hooks))
    made.is_view, made.is_tracked = name in _VIEWS and name != "detach", is_tracked
    return made


def _described_view(
    name: str, line: Callable[[], str], tensor: TensorPlaceholder, *given: Any
) -> TensorPlaceholder | None:
    """The view, if we can tell where it lies without asking PyTorch."""
    if name in ("long", "to"):
        return tensor if (given or (torch.int64,)) == (tensor.dtype,) else None
    if name not in VIEWS or not tensor.numel():
        return None
    whole = Window(tensor.shape, tensor.stride())
    if name == "view" and given and isinstance(given[0], torch.dtype):
        dtype = FROM_TORCH.get(given[0])
        if tensor.is_tracked:
            raise Unrecordable("it reads a tracked tensor's bits")
        if dtype is None or dtype.itemsize != tensor.element_size() or tensor.is_new:
            return None
        return tensor.through(whole, line(), dtype)
    window = VIEWS[name](whole, *given)
    return window and (tensor if window == whole else tensor.through(window, line()))


def _define_methods() -> None:
    def define(name: str, method: Callable[..., object]) -> None:
        # PyTorch's parser would ask each symbol for its value.
        def recorded(self: TensorPlaceholder, *given: object, **options: object) -> object:
            return _applied(self.arrays, name, method, self, *given, **options)

        setattr(TensorPlaceholder, name, recorded)

    for name in _VIEWS | _COPIES | _IN_PLACE:
        if hasattr(Tensor, name):
            define(name, getattr(Tensor, name))


class Tensors(Arrays):
    placeholder = TensorPlaceholder

    @classmethod
    def of(cls, recorder: Recorder, library: Library, first: str) -> Self:
        tape, tensor = recorder.tape, recorder.tape.values[first]
        tiny = tape.source(TINY)
        watchers = (
            f"not {tiny} + {tiny}",  # subnormals are flushed, which only the core's wrapper undoes
            tape.call(torch._C._len_torch_dispatch_stack),
            tape.call(torch._C._is_tracing),
            tape.call(torch._C._are_functorch_transforms_active),
            f"{tape.source(_python_dispatch)}._is_in_torch_dispatch_mode",
            f"{tape.source(forward_ad)}._current_level >= 0",
        )
        if tape.holds(" or ".join(watchers)):
            raise Unrecordable("a mode, a tracer or a transform is at work")
        if not (tensor.is_cuda or tensor.is_cpu):
            raise Unrecordable(f"it is on {tensor.device}")
        if not torch._C._is_torch_function_enabled():
            raise RuntimeError("PyTorch would take a placeholder for a tensor")
        return cls(recorder, library, tensor.get_device())

    def argument(self, name: str, label: str) -> Placeholder:
        made, tape = cast(TensorPlaceholder, super().argument(name, label)), self.tape
        if tape.values[name].requires_grad:
            made.is_tracked = tape.holds(tape.call(torch.is_grad_enabled))
        return made

    def describe(self, array: Placeholder, name: str) -> Buffer:
        if cast(TensorPlaceholder, array).requires_grad:
            raise Unrecordable("autograd tracks an argument")
        return super().describe(array, name)

    def layout_of(self, name: str, label: str, is_keyed: bool) -> Description:
        tape, tensor = self.tape, self.tape.values[name]
        if tensor.device != torch_device(self.device):
            raise Unrecordable("it mixes devices")
        if tape.holds(f"{name}.is_neg()" + f" or {name}.is_conj()" * tensor.is_complex()):
            raise Unrecordable("it is given a conjugated or negated view")
        address, shape, strides, dtype = super().layout_of(name, label, is_keyed)
        if not address and 0 not in shape:
            raise Unrecordable("a tensor has no memory")
        return address, shape, strides, dtype

    def _described(self, name: str) -> tuple[str, str, str, int]:
        unit = self.tape.values[name].element_size()
        return f"{name}.data_ptr()", f"{name}.shape", f"{name}.stride()", unit

    def _dtype_of(self, array: Tensor) -> DType:
        return FROM_TORCH[array.dtype]

    def _allocation_line(self, array: str, block: str, shape: Shape, dtype: DType) -> str:
        strides = row_major_strides(tuple(extent or 1 for extent in shape), 1)
        layout = self.tape.source(shape), self.tape.source(strides)
        return self._tensor_line(array, block, *layout, TO_TORCH[dtype])

    def scratch_line(self, block: str, size: str) -> str:
        if self.device == HOST:
            return super().scratch_line(block, size)
        return self._tensor_line(f"{block}_owner", block, f"({size},)", "(1,)", torch.uint8)

    def _tensor_line(
        self, name: str, block: str, shape: str, strides: str, dtype: torch.dtype
    ) -> str:
        """Inductor's allocators skip the dispatcher, and take a third of `torch.empty`'s time."""
        tape, arguments = self.tape, f"{shape}, {strides}"
        if self.device == HOST:
            made = f"{tape.source(_GUARDS._empty_strided_cpu)}({arguments}, {tape.source(dtype)})"
        elif tape.answer(tape.call(torch._C._cuda_getDevice)) == self.device:
            made = f"{tape.source(_GUARDS._empty_strided_cuda)}({arguments}, {tape.source(dtype)})"
        else:
            options = f"dtype={tape.source(dtype)}, device={tape.source(torch_device(self.device))}"
            made = f"{tape.source(torch.empty_strided)}({arguments}, {options})"
        return f"{name} = {made}; {block} = {name}.data_ptr()"

    def stream(self, device: int) -> int:
        return query(torch._C._cuda_getCurrentRawStream, device)

    def shortened(self, made: Placeholder, count: int) -> Placeholder:
        assert isinstance(made, TensorPlaceholder)
        return made.through(Window((count,), (1,)), "")

    def _check_target(self, name: str) -> str:
        return f"{name}.is_inference() and {super()._check_target(name)}"


_define_methods()
SPECIALISED[LIBRARY] = Tensors
libraries.register(TensorPlaceholder, ADAPTER)
