"""Single values, such as `fill_value`: given on the host, or as 0-d arrays read on the device."""

import math
from typing import Any

import numpy as np

from upsweep.call.call import Call
from upsweep.call.checks import SCALARS, accepts, per_leaf, scalar_of
from upsweep.call.conversions import at_risk, exact_cast
from upsweep.call.indexing import broadcast
from upsweep.call.operand import Operand, Shape, constant_of
from upsweep.expr.items import ItemType, bits_of, leaves_of
from upsweep.ir import access
from upsweep.ir.access import Length, View, everywhere
from upsweep.ir.buffer import HOST
from upsweep.ir.dtypes import UINT8, DType
from upsweep.symbolic.primitives import pure


def host_or_device(call: Call, value: object, name: str) -> Any:
    """A host scalar if the value is one, else an `Operand`."""
    if isinstance(value, SCALARS):
        return value
    if value.__class__ is np.ndarray and not value.ndim and value.dtype.kind not in "OSU":
        return value[()]
    sequence = call.read(value, name)
    if sequence.live:
        raise TypeError(f"`{name}` cannot be a Bounded")
    return sequence


def spread(call: Call, value: object, dtype: DType, shape: Shape, name: str) -> View:
    """What `host_or_device` gave, over a shape. One value alone reads the same everywhere."""
    if not isinstance(value, Operand):
        return constant_of(dtype, pure(_bits_as, value, dtype, name)).view
    if not accepts(dtype, value.item, "unsafe"):
        raise TypeError(f"`{name}` has dtype {value.item}, which does not convert to {dtype}")
    if not value.shape and value.columns:
        view = access.zipped(*map(everywhere, value.columns))
    else:
        view = broadcast(value, shape, name).view
    if value.item == dtype:
        return view
    message = f"`{name}` holds {{item}}, which {{dtype}} cannot hold"
    view = access.mapped(exact_cast(call, value.item, dtype, message), view)
    if call.device == HOST and any(at_risk(value.item, dtype)):  # before anything is written
        call.verify(view, Length(math.prod(shape)))
    return view


def _bits_as(value: object, dtype: DType, name: str) -> tuple[int, ...]:
    return tuple(bits_of(scalar_of(value, dtype, name)))


def _float8_bits(value: object, dtype: DType, name: str) -> tuple[int, ...]:
    if value.__class__ is int and value == 0:  # the default, though one of the types has no zero
        return (0,)
    if not isinstance(value, (int, float, np.integer, np.floating, dtype.type)):
        raise TypeError(f"`{name}` must be a real number on the host, for items of {dtype}")
    rounded = dtype.type(value)
    if np.isnan(rounded) and not np.isnan(float(value)):
        raise ValueError(f"`{name}` is {value!r}, which {dtype} cannot hold")
    return bits_of(rounded)


def uniform(call: Call, value: object, item: ItemType, name: str) -> View:
    """Reads one item everywhere."""
    if call.float8 is not None:
        value = host_or_device(call, value, name)
        return constant_of(UINT8, pure(_float8_bits, value, call.float8, name)).view
    pairs = zip(per_leaf(value, item, name), leaves_of(item), strict=True)
    return access.zipped(
        *(spread(call, host_or_device(call, entry, name), leaf, (), name) for entry, leaf in pairs)
    )
