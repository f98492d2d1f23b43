"""Items whose fields lie side by side, so that updating one touches one cache line."""

from functools import cache

from upsweep.backends.cpu.codegen.emitter import Cells, Emitter, Word, memory_type
from upsweep.ir.access import View, zipped
from upsweep.ir.forms import Fields, Strided


class _Records:
    def __init__(self, fields: Fields) -> None:
        self.fields, self._offsets, end = fields, [0] * len(fields), 0
        for index in sorted(range(len(fields)), key=lambda index: -fields[index].itemsize):
            self._offsets[index], end = end, end + fields[index].itemsize
        self.size = end + -end % max(field.itemsize for field in fields)

    def cells(self, emitter: Emitter, address: Word) -> Cells:
        starts = [
            emitter.builder.inttoptr((address + offset).value, memory_type(field).as_pointer())
            for field, offset in zip(self.fields, self._offsets, strict=True)
        ]
        return Cells(emitter.builder, self.fields, starts, self.size)

    def columns(self, address: int) -> list[View]:
        return [
            View(Strided(field, 1), (address + offset, self.size))
            for field, offset in zip(self.fields, self._offsets, strict=True)
        ]

    def view(self, address: int) -> View:
        return zipped(*self.columns(address))


records = cache(_Records)
