"""Splits C++ source into tokens and comments, without the text of literals or `#if 0` blocks."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from upsweep.audit.errors import InputError

LITERAL = '""'
END_OF_DIRECTIVE = "\n"
CONDITIONALS = ("#if", "#ifdef", "#ifndef")
ALTERNATIVES = ("#else", "#elif", "#elifdef", "#elifndef")

_TOKEN = re.compile(
    r"""
      (?P<comment>   //(?:\\\n|[^\n])*+ | /\*.*?(?:\*/|\Z) )
    | (?P<blank>     \\[ \t]*\n | [^\S\n]+ )
    | (?P<literal>   (?:u8|[uUL])?R"(?P<fence>[^\s()\\]{0,16})\(.*?(?:\)(?P=fence)"|\Z)
                   | (?:u8|[uUL])?(?: "(?:\\.|[^"\\\n])*+"? | '(?:\\.|[^'\\\n])*+' ) )
    | (?P<directive> \#[ \t]*\w* )
    | \d(?:'?\w|\.)*+ | \w+ | :: | -> | .
    """,
    re.VERBOSE | re.DOTALL,
)


class Token(NamedTuple):
    text: str
    line: int
    column: int


def decode(data: bytes) -> str:
    # Source starts with ASCII as JSON does, so the same test tells UTF-8, -16 and -32 apart.
    # Bytes of any other encoding can only be in comments and literals, which are dropped.
    text = data.decode(json.detect_encoding(data), "replace")
    if "\0" in text:
        raise InputError("not a text file")
    return re.sub(r"\r\n?", "\n", text)


def tokenize(source: str) -> tuple[list[Token], list[Token]]:
    """The code and the comments.

    A directive is one token like `#define`, then its own tokens, then `END_OF_DIRECTIVE`.
    """
    tokens: list[Token] = []
    comments: list[Token] = []
    disabled_depth = 0
    for token in _lex(source + "\n"):
        if disabled_depth:
            disabled_depth += (token.text in CONDITIONALS) - (token.text == "#endif")
            if disabled_depth == 1 and token.text in ALTERNATIVES:
                disabled_depth = 0
                tokens.append(token._replace(text="#ifdef"))
        elif token.text.startswith(("//", "/*")):
            comments.append(token)
        elif token.text == END_OF_DIRECTIVE and [t.text for t in tokens[-2:]] == ["#if", "0"]:
            del tokens[-2:]
            disabled_depth = 1
        else:
            tokens.append(token)
    return tokens, comments


def _lex(source: str) -> Iterator[Token]:
    line, line_start = 1, 0
    first_on_line, in_directive = True, False
    for match in _TOKEN.finditer(source):
        text, column = match[0], match.start() - line_start + 1
        if text == "\n":
            if in_directive:
                yield Token(END_OF_DIRECTIVE, line, column)
            first_on_line, in_directive = True, False
        elif match.lastgroup == "comment":
            yield Token(text, line, column)
        elif match.lastgroup != "blank":
            if match.lastgroup == "directive" and first_on_line:
                in_directive = True
                yield Token("".join(text.split()), line, column)
            else:
                # `#name` inside a macro makes a string.
                yield Token(LITERAL if match.lastgroup else text, line, column)
            first_on_line = False
        if "\n" in text:
            line += text.count("\n")
            line_start = match.start() + text.rindex("\n") + 1
