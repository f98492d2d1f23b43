"""What the sort kernels need and Numba lacks: raw memory, calls by address, bit tricks."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_WORD, _INT = ir.IntType(64), ir.IntType(32)
_Typed = tuple[Any, Callable[..., Any]]


def _pointer(typing_context: Any, address: Any, scalar: Any) -> _Typed:
    """`pointer(address, np.int64)[i]`"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(scalar.instance_type)(types.int64, scalar), generate


def _stack(typing_context: Any, words: Any) -> _Typed | None:
    """The address of a constant number of words that last until the function returns."""
    if not isinstance(words, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(cgutils.alloca_once(builder, _WORD, words.literal_value), _WORD)

    return types.int64(words), generate


def _call_back(typing_context: Any, callback: Any, words: Any, count: Any, out: Any) -> _Typed:
    """Call the callback at an address: see `sort_callbacks`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function = ir.FunctionType(_WORD, [_WORD] * 4).as_pointer()
        callee = builder.load(builder.inttoptr(arguments[0], function.as_pointer()))
        return builder.call(callee, arguments)

    return types.int64(*[types.int64] * 4), generate


def _prefetch(typing_context: Any, items: Any, index: Any) -> _Typed:
    """Ask for the memory of `items[index]`, which need not exist."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        byte = ir.IntType(8).as_pointer()
        type_ = ir.FunctionType(ir.VoidType(), [byte, _INT, _INT, _INT])
        fetch = cgutils.get_or_insert_function(builder.module, type_, "llvm.prefetch.p0")
        cell = builder.bitcast(builder.gep(arguments[0], [arguments[1]]), byte)
        builder.call(fetch, [cell, _INT(0), _INT(3), _INT(1)])  # to read, into L1, as data
        return context.get_dummy_value()

    return types.void(items, types.int64), generate


def _advance(typing_context: Any, counts: Any, index: Any) -> _Typed:
    """`counts[index] += 1`, giving what it was before."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        cell = builder.gep(arguments[0], [arguments[1]])
        old = builder.load(cell)
        builder.store(builder.add(old, _WORD(1)), cell)
        return old

    return types.int64(counts, types.int64), generate


def _distance(typing_context: Any, low: Any, high: Any, shift: Any) -> _Typed:
    """`(high - low) >> shift`, where the difference may need all 64 bits."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.lshr(builder.sub(arguments[1], arguments[0]), arguments[2])

    return types.int64(*[types.int64] * 3), generate


def _bit_length(typing_context: Any, number: Any) -> _Typed:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.sub(_WORD(64), builder.ctlz(arguments[0], cgutils.false_bit))

    return types.int64(types.int64), generate


pointer = intrinsic(_pointer)
stack = intrinsic(prefer_literal=True)(_stack)
call_back = intrinsic(_call_back)
prefetch = intrinsic(_prefetch)
advance = intrinsic(_advance)
distance = intrinsic(_distance)
bit_length = intrinsic(_bit_length)
