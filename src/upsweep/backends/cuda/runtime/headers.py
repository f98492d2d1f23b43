"""Pastes our headers into a kernel's source.

The compiler then reads no file, and a digest of its input covers exactly the headers in use.
"""

import posixpath
import re
from collections.abc import Mapping
from pathlib import Path

INCLUDE_DIRECTORY = Path(__file__).parent.parent / "include"

_INCLUDE = re.compile(r'^#include "([^"]+)".*$', re.MULTILINE)


class Headers:
    """Header texts by their paths below the include directory."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self.texts = texts

    @classmethod
    def installed(cls) -> "Headers":
        return cls(
            {
                path.relative_to(INCLUDE_DIRECTORY).as_posix(): path.read_text(encoding="utf-8")
                for path in INCLUDE_DIRECTORY.rglob("*.cuh")
            }
        )

    def paste_into(self, text: str, name: str) -> str:
        """`text` with each header in place of its first `#include`. Line numbers are kept."""
        return self._paste(text, name, set())

    def _paste(self, text: str, name: str, seen: set[str]) -> str:
        def expand(include: re.Match[str]) -> str:
            header = self._find(include[1], name)
            if header in seen:
                return ""
            seen.add(header)
            body = self._paste(self.texts[header].replace("#pragma once", ""), header, seen)
            next_line = text.count("\n", 0, include.start()) + 2
            return f'{body}\n#line {next_line} "{name}"'

        return f'#line 1 "{name}"\n{_INCLUDE.sub(expand, text)}'

    def _find(self, wanted: str, includer: str) -> str:
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(includer), wanted))
        for candidate in (beside, wanted):
            if candidate in self.texts:
                return candidate
        raise FileNotFoundError(f"{includer} includes {wanted}, which is not among our headers")
