"""Every line of docs/thrust.md gives the result beside it, and no name is left out."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest

from upsweep.audit.lint.replacements import THRUST_ALGORITHMS

PAGE = (Path(__file__).parents[2] / "docs" / "thrust.md").read_text()
SETUP = PAGE.split("```python\n")[1].split("```")[0]
TABLES = PAGE.split("## What has no counterpart")[0]
ROWS = re.findall(r"^\| (.+) \| `(.+)` \| `(.+)` \|$", TABLES, re.MULTILINE)

# Those of CCCL 3.6.
ITERATORS = """constant counting discard offset permutation reverse shuffle strided tabulate_output
    transform transform_input_output transform_output zip"""
CLASSES = """AdjacentDifference BatchedTopK Copy Find For Histogram Memcpy Merge MergeSort Partition
    RadixSort Reduce RunLengthEncode Scan SegmentedRadixSort SegmentedReduce SegmentedScan
    SegmentedSort Select TopK Transform"""


def assert_is(found, expected):
    if isinstance(expected, tuple):
        for part, wanted in zip(found, expected, strict=True):
            assert_is(part, wanted)
    else:
        assert found.dtype.kind == np.array(expected).dtype.kind
        np.testing.assert_array_equal(found, np.array(expected, found.dtype), strict=True)


@pytest.mark.parametrize(("line", "result"), [row[1:] for row in ROWS], ids=[r[0] for r in ROWS])
def test_the_line_gives_its_result(line, result):
    names = {}
    statements, _, last = line.rpartition("; ")
    exec(f"{SETUP}\n{statements}", names)
    assert_is(eval(last, names), ast.literal_eval(result))


def test_every_row_is_run():
    rows = [line for line in TABLES.splitlines() if line.startswith("| ")]
    assert len(ROWS) == sum(not row.endswith("| Upsweep | Result |") for row in rows)


def test_every_algorithm_iterator_and_class_is_listed():
    wanted = {
        *THRUST_ALGORITHMS,
        *(f"{name}_iterator" for name in ITERATORS.split()),
        *(f"Device{name}" for name in CLASSES.split()),
    }
    first_column = " ".join(re.findall(r"^\| ([^|]+)", PAGE, re.MULTILINE))
    assert wanted - set(re.findall(r"`(\w+)", first_column)) == set()
