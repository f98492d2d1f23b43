"""Stratified samples: an item from each of some equal ranges, at places that have no period."""

from upsweep.expr.lambdas import fused
from upsweep.expr.values import Traced
from upsweep.ir.access import POSITIONS, View, gathered


def one_from_each(source: View, stride: int) -> View:
    return gathered(source, fused(place_in, POSITIONS, stride))


def place_in(number: Traced, stride: Traced) -> object:
    return number * stride + (number * number * 0x9E3779B1 >> 16) % stride
