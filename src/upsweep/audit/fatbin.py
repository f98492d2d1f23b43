"""Reads which GPU architectures nvcc has embedded code for.

Each translation unit has a wrapper in writable data, which points to a container of images.
"""

import struct
from collections.abc import Iterator

import numpy as np

from upsweep.audit import elf
from upsweep.audit.elf import ElfFile
from upsweep.audit.errors import InputError

WRAPPER_MAGIC = 0x466243B1 | 1 << 32  # with its version
CONTAINER_MAGIC = 0xBA55ED50
CHUNK_WORDS = 1 << 17
MAX_IMAGES = 256
_WORD = np.dtype("<u8")
_CONTAINER = struct.Struct("<I2xHQ")  # magic, size of this header, size of the images
_IMAGE = struct.Struct("<4xIQ12xI")  # size of this header, size of the code, architecture


def architectures(file: ElfFile) -> frozenset[frozenset[int]]:
    """Each list that some unit was built for. Empty if no GPU code can be read."""
    found: set[frozenset[int]] = set()
    for address in _containers(file):
        try:
            found.add(frozenset(_images(file, file.offset_of(address, "GPU code"))))
        except InputError:
            continue  # data that only looks like a wrapper
    return frozenset(filter(None, found))


def _containers(file: ElfFile) -> Iterator[int]:
    for load in file.loads:
        padding = -load.address % _WORD.itemsize
        total = (load.file_size - padding) // _WORD.itemsize if load.flags & elf.PF_W else 0
        for start in range(0, total, CHUNK_WORDS):
            offset = load.offset + padding + start * _WORD.itemsize
            words = file.table(offset, _WORD, min(CHUNK_WORDS + 1, total - start), "data")
            yield from words[1:][words[:-1] == WRAPPER_MAGIC].tolist()


def _images(file: ElfFile, offset: int) -> Iterator[int]:
    magic, header, size = _CONTAINER.unpack(file.read(offset, _CONTAINER.size, "GPU code"))
    offset, end = offset + header, offset + header + size
    for _ in range(MAX_IMAGES if magic == CONTAINER_MAGIC else 0):
        if offset >= end:
            return
        header, size, architecture = _IMAGE.unpack(file.read(offset, _IMAGE.size, "GPU code"))
        offset += header + size
        yield architecture
