"""Renders `Code` as LLVM instructions. Bools are `i1`, and 16-bit floats travel as `i16`."""

from collections.abc import Callable, Sequence

from llvmlite import ir
from llvmlite.ir import IRBuilder, Value

from upsweep.backends.cpu.codegen import halves
from upsweep.backends.cpu.codegen.emitter import call, memory_type, register_type
from upsweep.ir import errors
from upsweep.ir.code import Code
from upsweep.ir.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, FLOATS, DType
from upsweep.ir.operations import MATHS

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_COMPARISONS = {"less": "<", "less_equal": "<=", "equal": "=="}
_LLVM_MATHS = {"ceil", "copysign", "fabs", "floor", "fma", "rint", "sqrt", "trunc"}
_INSTRUCTIONS = {  # for unsigned integers and bools, for signed integers, for floats
    "add": ("add", "add", "fadd"),
    "subtract": ("sub", "sub", "fsub"),
    "multiply": ("mul", "mul", "fmul"),
    "divide": ("udiv", "sdiv", "fdiv"),
    "remainder": ("urem", "srem", ""),
    "negative": ("", "", "fneg"),
    "and": ("and_", "and_", ""),
    "or": ("or_", "or_", ""),
    "xor": ("xor", "xor", ""),
    "shift_left": ("shl", "shl", ""),
    "shift_right": ("lshr", "ashr", ""),
    "select": ("select", "select", "select"),
}
_HALF_CASTS = {
    (FLOAT16, FLOAT32): halves.widen_float16,
    (FLOAT32, FLOAT16): halves.narrow_float16,
    (BFLOAT16, FLOAT32): halves.widen_bfloat16,
    (FLOAT32, BFLOAT16): halves.narrow_bfloat16,
}


def emit(
    builder: IRBuilder,
    code: Code,
    slots: Sequence[Value],
    arguments: Sequence[Value],
    note_check: Callable[[Value], None] | None = None,
) -> list[Value]:
    """Append the steps of `code` at the builder's position, and give the results.

    With `note_check`, a check records no error, and only passes on whether it held.
    """
    values: list[Value] = []
    for operation, dtype, indices, detail in code.steps:
        if operation == "parameter":
            values.append(arguments[detail])
        elif operation in ("slot", "literal"):
            bits = slots[detail] if operation == "slot" else _I64(detail)
            low = builder.trunc(bits, ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize))
            values.append(builder.bitcast(low, register_type(dtype)))
        elif operation == "check" and note_check:
            values.append(values[indices[0]])
            note_check(values[-1])
        else:
            operands = [values[index] for index in indices]
            source = code.steps[indices[0]].dtype
            values.append(_operate(builder, operation, dtype, source, operands))
    return [values[result] for result in code.results]


def _operate(
    builder: IRBuilder, operation: str, dtype: DType, source: DType, operands: list[Value]
) -> Value:
    result = register_type(dtype)
    if operation in _INSTRUCTIONS:
        column = 2 if dtype in FLOATS else int(dtype.kind == "i")
        return getattr(builder, _INSTRUCTIONS[operation][column])(*operands)
    if operation in _COMPARISONS:
        compare = {"f": builder.fcmp_ordered, "i": builder.icmp_signed}
        return compare.get(source.kind, builder.icmp_unsigned)(_COMPARISONS[operation], *operands)
    if operation in _LLVM_MATHS:
        return call(builder, f"llvm.{operation}.f{8 * dtype.itemsize}", result, *operands)
    if operation in MATHS:
        return call(builder, operation + ("f" if dtype == FLOAT32 else ""), result, *operands)
    if operation == "bitcast":
        return builder.bitcast(operands[0], result)
    if operation == "cast":
        return _cast(builder, operands[0], source, dtype)
    if operation == "load":
        return _load(builder, dtype, *operands)
    if operation == "check":
        return emit_check(builder, *operands)
    if operation == "gcd":
        return _greatest_common_divisor(builder, *operands)
    raise ValueError(f"unknown operation {operation!r}")


def _cast(builder: IRBuilder, value: Value, source: DType, target: DType) -> Value:
    if (source, target) in _HALF_CASTS:
        return _HALF_CASTS[source, target](builder, value)
    if target == BOOL:
        compare = builder.fcmp_unordered if source in FLOATS else builder.icmp_unsigned
        return compare("!=", value, value.type(0))
    if source in FLOATS and target not in FLOATS:
        return _saturated(builder, value, target)
    if source in FLOATS:
        convert = builder.fpext if target == FLOAT64 else builder.fptrunc
    elif target in FLOATS:
        convert = builder.sitofp if source.kind == "i" else builder.uitofp
    elif target.itemsize < source.itemsize:
        convert = builder.trunc
    else:
        convert = builder.sext if source.kind == "i" else builder.zext
    return convert(value, register_type(target))


def _saturated(builder: IRBuilder, value: Value, target: DType) -> Value:
    """A float as the nearest integer towards 0, or 0 for a NaN. LLVM's own is slow in vectors."""
    integer, bits = register_type(target), 8 * target.itemsize
    low, high = (-(1 << bits - 1), 1 << bits - 1) if target.kind == "i" else (0, 1 << bits)
    result = (builder.fptosi if low else builder.fptoui)(value, integer)
    for relation, limit, instead in ("<=", low, low), (">=", high, high - 1):
        is_beyond = builder.fcmp_ordered(relation, value, value.type(float(limit)))
        result = builder.select(is_beyond, integer(instead), result)
    return builder.select(builder.fcmp_unordered("uno", value, value), integer(0), result)


def _load(builder: IRBuilder, dtype: DType, ok: Value, address: Value) -> Value:
    stored = memory_type(dtype)
    skipped = builder.block
    with builder.if_then(ok, likely=True):
        loaded = builder.load(builder.inttoptr(address, stored.as_pointer()))
        taken = builder.block
    value = builder.phi(stored)
    value.add_incoming(loaded, taken)
    value.add_incoming(stored(0), skipped)
    return builder.icmp_unsigned("!=", value, stored(0)) if dtype == BOOL else value


def emit_check(
    builder: IRBuilder, ok: Value, record: Value, what: Value, value: Value, bound: Value
) -> Value:
    with builder.if_then(builder.not_(ok), likely=False):
        claim = builder.inttoptr(record, _I32.as_pointer())
        won = builder.extract_value(builder.cmpxchg(claim, _I32(0), _I32(1), "monotonic"), 1)
        with builder.if_then(won):
            words = builder.inttoptr(record, _I64.as_pointer())
            for at, word in ((errors.VALUE, value), (errors.BOUND, bound), (errors.WHAT, what)):
                builder.store_atomic(word, builder.gep(words, [_I64(at)]), "release", 8)
    return ok


def _greatest_common_divisor(builder: IRBuilder, first: Value, second: Value) -> Value:
    entry = builder.block
    test, body, done = (builder.append_basic_block(name) for name in ("test", "euclid", "done"))
    builder.branch(test)
    builder.position_at_end(test)
    a, b = builder.phi(first.type), builder.phi(first.type)
    builder.cbranch(builder.icmp_unsigned("!=", b, b.type(0)), body, done)
    builder.position_at_end(body)
    for phi, initial, following in ((a, first, b), (b, second, builder.urem(a, b))):
        phi.add_incoming(initial, entry)
        phi.add_incoming(following, body)
    builder.branch(test)
    builder.position_at_end(done)
    return a
