"""Reads wheels that may be damaged. A member's name is only ever a label, never a path."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from upsweep.audit.elf import SNIFF_BYTES, check_magic
from upsweep.audit.errors import InputError

MAX_MEMBER_BYTES = 8 << 30
CHUNK_BYTES = 1 << 20
# zipfile has no one exception for a damaged archive.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OverflowError)


@contextmanager
def naming_damage() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise InputError(f"truncated or corrupt wheel: {str(error) or 'it ends early'}") from error


def open_member(wheel: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    # zipfile stops at the declared size, so a member cannot pass the limit by lying about it.
    if member.file_size > MAX_MEMBER_BYTES:
        raise InputError(f"refused: it inflates past the limit of {MAX_MEMBER_BYTES >> 30} GiB")
    # For the other methods zipfile inflates each block whole, in memory, whatever its size.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError("refused: it is compressed with a method other than deflate")
    return wheel.open(member)


@contextmanager
def inflated_library(wheel: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    """The member in a temporary file that has no name, and so cannot be left behind."""
    with tempfile.TemporaryFile() as copy:
        with naming_damage(), open_member(wheel, member) as stream:
            start = stream.read(SNIFF_BYTES)
            check_magic(start)
            copy.write(start)
            shutil.copyfileobj(stream, copy, CHUNK_BYTES)
        copy.flush()
        yield copy
