"""A call with a gradient that has been made before, with arguments of the same kinds.

Its node is kept under its key, and that node's backward rule is replayed as one plan.
"""

from collections.abc import Callable, Hashable
from functools import partial
from types import FunctionType
from typing import Any

from upsweep.expr.closures import Frozen, closure_of
from upsweep.frameworks.autograd import FUNCTIONS, Node, call_untracked, is_tensor, tracked
from upsweep.frameworks.staged import Staged, dtype_of, leaves
from upsweep.replay.keys import Kind, key_of, kind_of
from upsweep.replay.plans import Given, Options
from upsweep.replay.store import replayer

_MOST = 1024

_nodes: dict[Hashable, Node | None] = {}


def key_for(name: str, given: Given, options: Options) -> Hashable:
    return name, key_of(given), *options, key_of(tuple(options.values())) if options else None


def remember(key: Hashable, call: Staged, frozen: Staged, node: Node) -> None:
    """`frozen` is the call as it ran."""
    if key not in _nodes and len(_nodes) < _MOST:
        values, ran = call.leaves(), frozen.leaves(FUNCTIONS)
        is_keyed = len(values) == len(ran) and all(map(_is_keyed, values, ran))
        if is_keyed:
            node.backward = replayer(node.gradients)
        _nodes[key] = node if is_keyed else None


def _is_keyed(value: object, ran: object) -> bool:
    """Whether the key and a function's graph say all that a node takes for granted."""
    if type(ran) is Frozen:
        return type(value) is FunctionType and ran.is_plain and all(map(is_tensor, leaves(ran)))
    kind = kind_of(type(value))
    is_fixed = kind is Kind.OPTION and key_of(value) is not Kind.OTHER
    return is_fixed or kind is Kind.NUMBER or (kind is Kind.ARRAY and is_tensor(value))


def repeated(key: Hashable, function: Callable[..., Any], given: Given, options: Options) -> Any:
    """The result, or None if the call is new or one of its functions now does something else."""
    node = _nodes.get(key)
    if node is None:
        return None
    values, closures = leaves((*given, *options.values())), []
    for i, known in node.functions.items():
        try:
            closure = closure_of(values[i], dtype_of, known.graph.parameters)
        except Exception:  # the general path has the right message
            return None
        if closure.graph is not known.graph or not all(map(is_tensor, closure.arrays)):
            return None
        closures.append(closure)
    if not node.floats:  # checkpointing would notice if this saved more than the first call did
        return call_untracked(function, *given, **options)
    return tracked(node, *node.inputs(values, closures), partial(function, *given, **options))
