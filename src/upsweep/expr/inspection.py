"""What a function's bytecode tells about it. None of this decides what the function computes."""

import dis
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import NamedTuple


class Survey(NamedTuple):
    globals: tuple[str, ...]  # read here or in nested functions
    assigned: tuple[str, ...]  # variables outside the function
    by_literal: frozenset[int]  # offsets of the binary operations whose right side is a literal


@lru_cache(maxsize=4096)
def survey(code: CodeType) -> Survey:
    instructions = list(dis.get_instructions(code))
    names = [step.argval for step in instructions if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names += survey(constant).globals
    return Survey(
        tuple(dict.fromkeys(names)),
        tuple(
            step.argval
            for step in instructions
            if step.opname == "STORE_GLOBAL"
            or (step.opname == "STORE_DEREF" and step.argval in code.co_freevars)
        ),
        frozenset(
            step.offset
            for before, step in pairwise(instructions)
            if before.opname in ("LOAD_CONST", "LOAD_SMALL_INT")
            and step.opname == "BINARY_OP"
            and not step.is_jump_target
        ),
    )
