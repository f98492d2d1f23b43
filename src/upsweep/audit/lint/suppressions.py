"""The comments that excuse a use: `// upsweep: ignore REASON`."""

import re
from bisect import bisect_left
from typing import NamedTuple

from upsweep.audit.lint.tokens import END_OF_DIRECTIVE, Token

_MARK = re.compile(r"\bupsweep:[ \t]*ignore\b(?P<reason>.*)", re.DOTALL)


class Suppression(NamedTuple):
    line: int
    target: int
    """The line of code that it is about: its own, or the next if it stands alone."""
    has_reason: bool


def find_suppressions(comments: list[Token], code: list[Token]) -> list[Suppression]:
    marked = [(comment, mark) for comment in comments if (mark := _MARK.search(comment.text))]
    lines = [token.line for token in code if token.text != END_OF_DIRECTIVE] if marked else []
    suppressions = []
    for comment, mark in marked:
        following = bisect_left(lines, comment.line)
        target = lines[following] if following < len(lines) else comment.line
        has_reason = any(map(str.isalnum, mark["reason"]))
        suppressions.append(Suppression(comment.line, target, has_reason))
    return suppressions
