"""Lists where flags are set, with no branch on them: eight at a time, through a table."""

import numpy as np
from llvmlite import ir

from upsweep.backends.cpu.codegen.emitter import BYTE, WORD, Word
from upsweep.backends.cpu.codegen.views import ViewEmitter
from upsweep.ir.dtypes import BOOL, UINT16

_FLAGS = ir.VectorType(BYTE, 32)
_OFFSETS = ir.VectorType(ir.IntType(16), 8)
_SET_BITS = np.argsort(
    1 - (np.arange(256)[:, None] >> np.arange(8) & 1), axis=1, kind="stable"
).astype(UINT16)
"""For each byte, the numbers of its set bits and then those of the others."""

TABLE = _SET_BITS.ctypes.data
"""The slot of a `Listing`."""


class Listing:
    """Set up to `most` of the `flags`, then `list_where`, then read the offsets by their rank."""

    def __init__(self, emitter: ViewEmitter, most: int) -> None:
        self._emitter = emitter
        self._rows = emitter.memory((UINT16,), emitter.next_slot(), stride=16)
        self.flags = emitter.array((BOOL,), most + _FLAGS.count)
        self._offsets = emitter.array((UINT16,), most + _OFFSETS.count)

    def __getitem__(self, rank: Word) -> Word:
        return self._emitter.unsigned(*self._offsets[rank])

    def list_where(self, wanted: bool, size: Word) -> Word:
        """Emit the listing of the offsets whose flag is `wanted`, and give their number."""
        emitter, builder, flags = self._emitter, self._emitter.builder, self.flags
        builder.store(_FLAGS(int(not wanted)), flags.as_vector(size, _FLAGS), align=1)
        listed = emitter.counter(0)
        with emitter.loop(0, size, 32) as first:
            loaded = builder.load(flags.as_vector(first, _FLAGS), align=1)
            matches = builder.icmp_unsigned("!=" if wanted else "==", loaded, _FLAGS(0))
            masks = builder.zext(builder.bitcast(matches, ir.IntType(32)), WORD)
            firsts = emitter.splat(builder.trunc(first.value, _OFFSETS.element), _OFFSETS.count)
            for skipped in range(0, 32, 8):
                mask = builder.and_(builder.lshr(masks, WORD(skipped)), WORD(0xFF))
                row = builder.load(self._rows.as_vector(emitter.word(mask), _OFFSETS), align=2)
                row = builder.add(row, builder.add(firsts, _OFFSETS(skipped)))
                builder.store(row, self._offsets.as_vector(listed.now, _OFFSETS), align=2)
                listed.become(listed.now + emitter.word(builder.ctpop(mask)))
        return listed.now
