"""The few generated lines that turn a kernel template of our headers into an entry point."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

from upsweep.backends.cuda.codegen.functions import TYPE_NAMES, render
from upsweep.backends.cuda.runtime.device import KernelSource
from upsweep.backends.cuda.runtime.workspaces import FRESH_EPOCH
from upsweep.expr.scaled_products import unscale_for
from upsweep.ir import forms
from upsweep.ir.code import Code, Scaling
from upsweep.ir.dtypes import INT64
from upsweep.ir.interned import Interned

_AWAIT = "await_earlier_kernels();"

# The named members that take more than one slot: a `Length`, an `OrderCheck`, and so on.
_WIDE_MEMBERS = {
    **dict.fromkeys(("length", "a_length", "b_length", "end", "extent", "bins", "total"), 2),
    **dict.fromkeys(("a_check", "b_check", "tables", "partitions", "statuses"), 2),
    **dict.fromkeys(("plan", "scratch", "spare"), 4),
    "hash_table": 3,
}


@dataclass(frozen=True, eq=False)
class Wrapped(metaclass=Interned):
    """A class template of the headers over `parts`, after some `leading` arguments."""

    template: str
    leading: tuple[str, ...]
    parts: tuple["Operand", ...]
    members: str = ""  # the names of those that follow the parts


Operand: TypeAlias = forms.Form | Code | Wrapped | None
"""A member of a kernel whose type is also a template argument."""

_WIDTH = Wrapped("Divisor", (), (), "value multiplier shift")


def on_items(operator: Code) -> Wrapped:
    return Wrapped("OnItems", (), (operator,))


@cache
def scaled(scaling: Scaling, out: forms.Form) -> Wrapped:
    """The operator of include/scaled.cuh, for a writer of plain items. It takes its slots twice."""
    parts = scaling.scale, scaling.operator, unscale_for(scaling, out)
    return Wrapped("Scaled", (), (*parts, scaling.is_mild, scaling.step, scaling.normalise))


def padding_by(writer: forms.Form | None) -> Wrapped:
    return Wrapped("Padding", (), (writer,))


def segments_of(bounds: forms.Form) -> Wrapped:
    return Wrapped("Segments", (), (bounds,), "count width")


def kernel_source(
    template: str,
    tuning: Mapping[str, int],
    operands: Sequence[Operand],
    members: str,
    leading: Sequence[str] = (),
    looks_back: bool = False,
) -> KernelSource:
    """The kernel `template<Tuning, leading..., operands...>`.

    Its members are the operands and then the named `members`, which the compiler checks.
    If it `looks_back`, the last is its `Statuses`. Where those are fresh, only their clearing can
    be unfinished when the kernel starts, and it awaits that as late as it can.
    """
    name = re.sub("(?<=.)([A-Z])", r"_\1", template).lower()
    spelling = _Spelling()
    kernel_type, values = spelling.instance(template, ("Tuning", *leading), operands, members)
    constants = (f"  static constexpr int {key} = {int(value)};" for key, value in tuning.items())
    parameters = ", ".join(f"i64 a{slot}" for slot in range(spelling.slot_count))
    epoch = f"a{spelling.slot_count - 1}"
    lines = [
        f'#include "kernels/{name}.cuh"',
        '#include "scalar.cuh"' if spelling.functions else "",
        "using namespace upsweep;",
        "struct Tuning {",
        *constants,
        "};",
        *(render(code, function) for code, function in spelling.functions.items()),
        f"using Kernel = {kernel_type};",
        *spelling.checks,
        f'extern "C" __global__ void __launch_bounds__({tuning["threads"]}, {tuning["occupancy"]})',
        f"upsweep_{name}({parameters}) {{",
        f"  if ({epoch} != {FRESH_EPOCH}) {_AWAIT}" if looks_back else f"  {_AWAIT}",
        f"  Kernel{values}.run(shared_memory<Kernel::Shared>());",
        f"  {_AWAIT}" if looks_back else "",  # or the next kernel could overtake the clearing
        "}",
        "constexpr int shared_bytes = sizeof(Kernel::Shared);\n",
    ]
    text, slot_count = "\n".join(lines), spelling.slot_count
    return KernelSource(f"upsweep_{name}", text, tuning["threads"], slot_count, awaits_earlier=True)


def order_of(keys: forms.Form, descending: bool, values: forms.Form | None) -> tuple[str]:
    """The `Order` of include/sort/order.cuh, as a kernel's leading argument."""
    (key,) = keys.fields
    flags = ", ".join(str(flag).lower() for flag in (descending, values is not None))
    return (f"Order<{TYPE_NAMES[key]}, {flags}>",)


def record_type(fields: forms.Fields) -> str:
    return f"Record<{', '.join(TYPE_NAMES[field] for field in fields)}>"


def record_size(fields: forms.Fields) -> int:
    """`sizeof(Record<fields...>)`, which nests to the right."""
    size, alignment = 0, 1
    for field in reversed(fields):
        size += max(field.itemsize, alignment)
        alignment = max(field.itemsize, alignment)
        size += -size % alignment
    return size


def flagged_size(fields: forms.Fields) -> int:
    """The size of a record and then a bool, as in a `Total` or a `Run`, with its padding."""
    return record_size(fields) + max(field.itemsize for field in fields)


class _Spelling:
    """Spells operands as a C++ type and an initialiser, using up slots from left to right."""

    def __init__(self) -> None:
        self.slot_count = 0
        self.functions: dict[Code, str] = {}
        self.checks: list[str] = []

    def instance(
        self, template: str, leading: Sequence[str], parts: Sequence[Operand], own: int | str = 0
    ) -> tuple[str, str]:
        """`own` is what follows the parts: a number of slots, or the names of some members."""
        spelt = [self.operand(part) for part in parts]
        part_types = [part_type for part_type, _ in spelt]
        arguments = ", ".join([*leading, *part_types])
        full_name = f"{template}<{arguments}>" if arguments else template
        slots = own if isinstance(own, int) else self._check(full_name, part_types, own.split())
        values = [initialiser for _, initialiser in spelt]
        values += (f"a{self.slot_count + slot}" for slot in range(slots))
        self.slot_count += slots
        return full_name, f"{{{', '.join(values)}}}"

    def _check(self, full_name: str, part_types: list[str], members: list[str]) -> int:
        """The slots of the members. The kernel compiles only if the header declares just those."""
        widths = [_WIDE_MEMBERS.get(member, 1) for member in members]
        if members:
            layout = f"Layout{len(self.checks)}"
            parts = "".join(f"{part} part{at}; " for at, part in enumerate(part_types))
            self.checks.append(f"struct {layout} {{ {parts}i64 slots[{sum(widths)}]; }};")
            self.checks.append(f"static_assert(sizeof({full_name}) == sizeof({layout}));")
            for member, width in zip(members, widths, strict=True):
                self.checks.append(f"static_assert(sizeof({full_name}::{member}) == {8 * width});")
        return sum(widths)

    def operand(self, operand: Operand) -> tuple[str, str]:
        match operand:
            case None:
                return self.instance("Absent", (), ())
            case Code():
                name = self.functions.setdefault(operand, f"Function{len(self.functions)}")
                return self.instance(name, (), (), operand.slot_count)
            case Wrapped(template, leading, parts, members):
                return self.instance(template, leading, parts, members)
            case forms.Dense(dtype, aligned):
                return self.instance("Dense", (TYPE_NAMES[dtype], str(aligned).lower()), (), 1)
            case forms.Strided(dtype, rank):
                return self.instance("Strided", (TYPE_NAMES[dtype], str(rank)), (), 2 * rank)
            case forms.Positions():
                return self.instance("Positions", (TYPE_NAMES[INT64],), ())
            case forms.Constant(dtype):
                return self.instance("Constant", (TYPE_NAMES[dtype],), (), 1)
            case forms.WithNeighbour((near, own)):
                # Spelt with the same slots, the two sources let the compiler merge their loads.
                first = self.slot_count
                near_type, near_members = self.operand(near)
                after_near, self.slot_count = self.slot_count, first
                own_type, own_members = self.operand(own)
                self.slot_count += after_near - first
                return f"Zipped<{near_type}, {own_type}>", f"{{{near_members}, {own_members}}}"
            case forms.Zipped((only,)):
                return self.operand(only)
            case forms.Zipped(parts):
                return self.instance("Zipped", (), (parts[0], forms.Zipped(parts[1:])))
            case forms.Mapped(code, source):
                return self.instance("Mapped", (), (code, source))
            case forms.Neighbouring(source, indices, step):
                return self.instance("Neighbouring", (str(step),), (source, indices))
            case forms.Gathered(source, indices):
                return self.instance("Gathered", (), (source, indices))
            case forms.Rows(source, indices, unit):
                return self.instance("Rows", (str(unit),), (_WIDTH, source, indices))
            case forms.Repeated(source, unit):
                return self.instance("Repeated", (str(unit),), (_WIDTH, source))
            case forms.MappedOutput(code, target, beside):
                return self.instance(
                    "MappedOutput", (record_type(operand.fields),), (code, target, beside)
                )
            case forms.Scattered(target):
                return self.instance("Scattered", (), (target,))
            case forms.Discarded():
                return self.instance("Discarded", (record_type(operand.fields),), ())
        raise TypeError(f"no C++ spelling for {operand!r}")
