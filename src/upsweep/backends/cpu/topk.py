"""Lists the k greatest unsigned words of each row.

NumPy's vectorised partition finds the k-th in a copy. One pass then lists the words above it, and
as many of its equals as are wanted. If only the k-th of one long row is wanted, a bracket first
leaves out most words.
"""

from functools import cache

from upsweep.backends.cpu import tuning
from upsweep.backends.cpu.bracket import bracket
from upsweep.backends.cpu.codegen.blocks import BlockEmitter, Kernel
from upsweep.backends.cpu.codegen.emitter import Word
from upsweep.backends.cpu.codegen.listing import TABLE, Listing
from upsweep.backends.cpu.codegen.rows import in_batches
from upsweep.backends.cpu.runtime.memory import array_at, dense_at, scratch
from upsweep.backends.cpu.transform import transform
from upsweep.expr import lambdas
from upsweep.ir.access import View, gathered, zipped
from upsweep.ir.dtypes import INT64, DType
from upsweep.ir.forms import Form
from upsweep.symbolic.primitives import can_wait, effect


def topk(words: View, items: View | None, rows: int, width: int, k: int, out: View) -> None:
    is_long = rows == 1 and width >= tuning.BRACKETED_FROM
    if items and is_long and can_wait() and (near := bracket(words, width, k)):
        words, width, k = gathered(words, near.positions), near.size, k - near.above
        items = zipped(gathered(items, near.positions), near.positions)
        out = lambdas.writer(lambda found: found[:-1], out, (*items.form.fields, INT64))
    (dtype,) = words.form.fields
    copy, _owner = scratch(rows * width, dtype)
    transform(words, dense_at(copy, dtype), rows * width)
    in_batches(_partition_rows, rows, width, copy, dtype, width, width - k)
    kernel = _kernel(words.form, out.form, items.form if items else None)
    slots = words.slots + out.slots + (items.slots if items else ())
    kernel.launch(rows * width if rows > 1 else 1, (TABLE, width, k, copy, *slots))


def _partition_rows(first: int, stop: int, copy: int, dtype: DType, width: int, place: int) -> None:
    effect(_partition, copy + first * width * dtype.itemsize, dtype, (stop - first, width), place)


def _partition(address: int, dtype: DType, shape: tuple[int, int], place: int) -> None:
    array_at(address, dtype, shape).partition(place)


@cache
def _kernel(words: Form, out: Form, items: Form | None) -> Kernel:
    """A block takes the rows that start in it."""
    emitter = BlockEmitter()
    listing = Listing(emitter, tuning.BATCH)
    builder = emitter.builder
    width, k = emitter.next_slot(), emitter.next_slot()
    partitioned = emitter.next_array(words.fields)
    read, write = emitter.bind_reader(words), emitter.bind_writer(out)
    read_item = emitter.bind_reader(items) if items else None

    def list_row(row: Word) -> None:
        end = row * width + width
        (kth,) = partitioned[end - k]
        wanted, listed = emitter.counter(0), emitter.counter(row * k)
        with emitter.loop(end - k, end) as place:
            is_tie = builder.icmp_unsigned("==", *partitioned[place], kth)
            wanted.become(wanted.now + emitter.unsigned(is_tie))
        last = emitter.counter(0)

        def visit(rank: Word) -> None:
            (word,) = read(row * width + rank)
            is_tie = builder.icmp_unsigned("==", word, kth)
            wanted.become(wanted.now - emitter.unsigned(is_tie))
            if read_item:
                with emitter.when(builder.and_(is_tie, wanted.now.equals(0))):
                    last.become(rank)
            else:
                is_above = builder.icmp_unsigned(">", word, kth)
                with emitter.when(builder.or_(is_above, builder.and_(is_tie, wanted.now >= 0))):
                    # Words that have changed since they were copied can be too many.
                    write(listed.now.at_most(row * k + k - 1), [rank.value])
                    listed.become(listed.now + 1)

        with emitter.loop(0, width, tuning.BATCH) as first:
            size = (width - first).at_most(tuning.BATCH)
            with emitter.loop(0, size) as offset:
                (word,) = read(row * width + first + offset)
                listing.flags[offset] = [builder.icmp_unsigned("==" if items else ">=", word, kth)]
            with emitter.loop(0, listing.list_where(True, size)) as number:
                visit(first + listing[number])
        if read_item:
            write(row, [*read_item(row * width + last.now), last.now.value])

    with emitter.blocks() as block:
        top, bottom = ((end + width - 1) // width for end in (block.start, block.stop))
        with emitter.loop(top, bottom) as row:
            list_row(row)
    return emitter.compile()
