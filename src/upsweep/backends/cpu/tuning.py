"""The sizes at which the CPU back end changes method.

Measured on two cores of a Zen 3; those for more threads, or for AVX-512, on 16 of a Xeon.
"""

BLOCK = 1 << 14
"""Items that a thread takes at a time. A power of two."""

COSTLY_BLOCK = 1 << 10
"""The same where an item takes several nanoseconds, and no result depends on the blocks."""

BLOCKS_PER_CALL = 1 << 8
"""Blocks after which a kernel returns to Python, so that Ctrl-C is heard."""

UPDATES_PER_CALL = BLOCK * BLOCKS_PER_CALL
"""The same for the items of a histogram or a scatter."""

CHEAP_KERNEL = 1 << 8
"""Instructions beyond which a kernel takes fewer blocks in a call, in proportion."""

UNINTERRUPTED_UP_TO = 1 << 24
"""The most items that one step of a sort takes, for the same reason."""

SHARE = 1 << 15
"""Items of a kernel for each thread that joins the caller."""

LOOKS_BEFORE_SLEEP = 128
"""Times that a thread yields its core after a kernel, and looks for the next."""

PARALLEL_FROM = 1 << 17
"""Items for each Python thread woken: that hand-off costs tens of microseconds."""

LANES = 256
"""SIMD lanes that reduce a block of floats. Each serial chain has BLOCK / LANES items."""

GROUP = 8
"""Floats scanned apart from the running total, so that their additions overlap in the core."""

SCAN_LEAF = 256
"""Bytes of floats whose running sums are taken in registers."""

SUM_LEAF = 128
"""Floats whose total is taken in registers. A power of two."""

SUM_AHEAD = 2048
"""Bytes by which a sum prefetches an array."""

ROW_BATCH = 1 << 18
"""Items, in whole rows, that a thread takes at a time where Python assigns them."""

LONG_CHAIN = 400
"""Steps of arithmetic from which a transform works on many items at once, to hide their latency."""

CHAINS = 32
"""How many items that is."""

TO_BEAT_NUMPY = {1: (1, 1 << 9), 8: (2, 1 << 13), 16: (4, 1 << 16)}
"""By the lanes of its sort, the fewest threads and keys without values for a radix sort to win."""

RANGES_FROM = 1 << 12
"""Items of a sort for each thread that joins the caller, while each takes a range of the keys."""

MOST_RANGES = 8
"""The most such threads. Each reads all the keys."""

PARTITION_FROM = 1 << 18
"""The fewest items that a sort splits into buckets."""

BUCKET = 1 << 15
"""Items that a sort aims to put in a bucket, which then stays in the L2 cache."""

MOST_BUCKETS = 1 << 10
"""Beyond this, scattering slows down more than smaller buckets gain."""

COUNTED_FROM = 1 << 12
"""The fewest keys that may take a counting sort."""

COUNTED_RANKS = 1 << 18
"""The widest range of keys that a counting sort takes."""

CACHED_ITEMS = 1 << 21
"""The most values that a counting sort may write in any order, as they stay in the last cache."""

MOST_STREAMS = 1 << 14
"""The most buckets whose next cache lines all stay cached, and so are worth prefetching.

Past `CACHED_ITEMS`, a counting sort with values takes no wider range.
"""

MOSTLY_DISTINCT = 0.75
"""With a smaller share of distinct keys in the sample, NumPy's quicksort finishes the buckets: it
is done with a key's copies all at once."""

BATCH = 1 << 9
"""Items that a sort or a long transform stages at a time, in the L1 cache."""

INSERTION_UP_TO = 24
"""The most items sorted by insertion."""

FEW_LANES = 16
"""SIMD lanes for a segment of floats that is too short to repay LANES of them."""

FEW_LANES_BELOW = 1 << 11
"""The length from which a segment is reduced as a block is."""

STRIP = 1 << 10
"""Adjacent columns whose running totals are kept at a time, in the L1 cache."""

SEGMENT_BATCH = 1 << 16
"""Items of short segments that a thread sorts at a time."""

LONG_SEGMENT = 1 << 17
"""The fewest items of a segment that gets a sort of its own."""

COUNTING_BYTES = 768
"""Of a segment's keys, up to which each compares itself with all the others."""

NETWORK_BYTES = 1 << 12
"""Of a row's words, up to which a sorting network takes it. A few such rows fill the L1 cache."""

NETWORK_ROWS_FROM = 8
"""The fewest such rows. Each has a lane of the vectors."""

VECTOR_SORT_FROM = 8
"""The shortest other rows of keys without values that go to NumPy's vectorised sort."""

BRACKETED_FROM = 1 << 16
"""The shortest row whose k-th item is first bracketed by a sample."""

SEARCH_TREE_FROM = 1 << 9
"""The fewest needles, and items of the haystack, for which a search builds a tree. 256 or more."""

ORDERED_NEEDLES_FROM = 1 << 16
"""The fewest needles that repay a check of whether they are in order."""

PREFETCHED_TABLE_FROM = 1 << 20
"""The bytes of a table from which histogram and scatter prefetch its entries."""

WIDE_ROW = 8
"""The fewest items of a row that a scatter updates in vectors, and on several threads."""

FEWEST_OWNERS = 8
"""The threads from which it shares narrower rows too, which doubles the work."""

SHARED_TABLE_FROM = 1 << 12
"""The fewest bytes of their target. A cache line has only one owner."""

PLACES_FOR_EACH_KEY = 2
"""Keys go in a direct table if their range is at most this times their number, and a few more."""

FEW_PLACES = 1 << 8
"""How many more."""

MOST_PLACES = 1 << 24
"""In a larger direct table, cache misses cost as much as a sort."""

SMALLEST_PART = 1 << 16
"""The fewest bytes of a direct table that a thread owns."""

GROUP_CHUNK = 1 << 15
"""The fewest items that get a table of their own. The last bits of sums by key depend on it."""

MOST_CHUNKS = 1 << 6
"""The most such tables, unless chunks get too long to interrupt. Those bits depend on it too."""

ONE_TABLE_UP_TO = (1 << 16) - 1
"""The most items that go in one hash table without a look at a sample."""

ITEMS_FOR_EACH_KEY = 4
"""With fewer, sorting all the items is faster than hashing them and then sorting the keys."""

FEW_KEYS = 1 << 15
"""The most distinct keys that are hashed without a partition."""

KEYS_IN_A_PARTITION = 1 << 13
"""The distinct keys that a partition aims for, whose table then stays in the L2 cache."""

LONGEST_PARTITION = 1 << 20
"""The items that it aims not to exceed."""

FEWEST_PARTITIONS = 1 << 5
"""So that every thread has some."""

MOST_PROBES = 1 << 7
"""The slots that a key may try before its hash table starts again with another hash."""

EDGES = (
    GROUP,
    INSERTION_UP_TO,
    BLOCK // LANES,
    LANES,
    BATCH,
    BLOCK,
    SHARE,
    RANGES_FROM,
    PARTITION_FROM,
    PARALLEL_FROM,
)
"""The lengths worth testing on both sides of."""
