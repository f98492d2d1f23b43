"""The one `torch.library` operator that stands for every public function in a traced graph.

`upsweep.torch` imports this, so that a process that imports it can load an exported program.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import SymInt, Tensor
from torch.autograd import forward_ad

from upsweep.frameworks import text
from upsweep.frameworks.autograd import Node, attached, is_tensor
from upsweep.frameworks.outlines import outline
from upsweep.frameworks.shapes import shaped
from upsweep.frameworks.staged import Staged, fill, mapped, split
from upsweep.interop.libraries import is_array
from upsweep.interop.torch import TO_TORCH, never_compiled, own_library, untracked

__all__ = ["called", "example", "never_compiled", "own_library", "untracked"]

_UNKNOWN_LENGTH = 1 << 20  # the example of one that depends on the data

_LIBRARY = own_library("upsweep_core")
_LIBRARY.define(
    "call(str description, Tensor[] tensors, SymInt[] numbers) -> Tensor[]",
    tags=torch.Tag.pt2_compliant_tag,
)
_CALL = getattr(torch.ops, _LIBRARY.ns).call.default


def called(call: Staged, form: object) -> Any:
    """The result of a call, which has the same form as its outline."""
    template, tensors = call.split(is_tensor)
    template, numbers = template.split(lambda value: type(value) is SymInt, len(tensors))
    outputs = _CALL(text.dumps(template), tensors, numbers)
    return mapped(partial(fill, outputs), split(form, is_array)[0])


def example(value: Any) -> Any:
    """A plain integer for a symbolic one, chosen without a guard."""
    if type(value) is not SymInt:
        return int(value) if is_tensor(value) else value  # as `torch.jit.trace` gives extents
    if value.node.hint is not None:
        return value.node.hint
    expression = value.node.expr
    return int(expression.subs(dict.fromkeys(expression.free_symbols, _UNKNOWN_LENGTH)))


@never_compiled
def _kernel(description: str, tensors: list[Tensor], numbers: list[int]) -> list[Tensor]:
    with torch.no_grad(), torch._C._AutoDispatchBelowADInplaceOrView():
        result = text.loads(description).filled((*tensors, *numbers)).run()
        return [torch.as_tensor(x).contiguous() for x in split(result, is_array)[1]]


@never_compiled
def _with_history(
    keys: torch.DispatchKeySet, description: str, tensors: list[Tensor], numbers: list[int]
) -> Sequence[Tensor]:
    with torch._C._AutoDispatchBelowAutograd():
        below = keys & torch._C._after_autograd_keyset
        outputs: list[Tensor] = _CALL.redispatch(below, description, tensors, numbers)
    is_tracked = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    if not is_tracked and forward_ad._current_level < 0:
        return outputs
    call = text.loads(description).filled((*tensors, *numbers))
    result = mapped(partial(fill, outputs), split(outline(call, example), is_array)[0])
    return split(attached(Node(call, result), call, result), is_array)[1]


def _fake(description: str, tensors: list[Tensor], numbers: list[int]) -> list[Tensor]:
    call = text.loads(description).filled((*tensors, *numbers))
    form = shaped(call, outline(call, example), lambda: torch.library.get_ctx().new_dynamic_size())
    # A 0-d tensor on the CPU may be captured beside those on a GPU.
    device = next((x for x in tensors if not x.is_cpu), tensors[0]).device
    outlines = split(form, is_array)[1]
    return [torch.empty(x.shape, dtype=TO_TORCH[x.dtype], device=device) for x in outlines]


_LIBRARY.impl("call", _kernel, "CompositeExplicitAutograd")
_LIBRARY.impl("call", _with_history, "Autograd", with_keyset=True)
torch.library.register_fake(_CALL, _fake, lib=_LIBRARY)
