"""What a view computes: whether it can fail, and what a kernel needs to choose its loops."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from functools import cache

from upsweep.ir.code import Code, Step
from upsweep.ir.forms import Form


def steps_of(part: object) -> Iterator[Step]:
    """Those of all the functions within a form."""
    if isinstance(part, Code):
        yield from part.steps
    elif is_dataclass(part):  # a form
        yield from steps_of(tuple(getattr(part, field.name) for field in fields(part)))
    elif isinstance(part, tuple):
        for each in part:
            yield from steps_of(each)


@cache
def has_checks(form: Form) -> bool:
    return any(step.operation == "check" for step in steps_of(form))
