"""Whatever holds the items on the host, the answer is that for a clean NumPy array."""

import array
import ctypes
import decimal
import mmap
import tempfile

import numpy as np
import pytest

import upsweep as up
from tests.backends.cuda.calls import CALLS, assert_matches_cpu, draw_inputs, place

pd, pa, pl = map(pytest.importorskip, ["pandas", "pyarrow", "polars"])


class Holder:
    def __init__(self, source) -> None:
        self.source = source

    def __len__(self) -> int:
        return len(self.source)


class OnlyDLPack(Holder):
    __dlpack__ = property(lambda self: self.source.__dlpack__)
    __dlpack_device__ = property(lambda self: self.source.__dlpack_device__)


class OnlyInterface(Holder):
    __array_interface__ = property(lambda self: self.source.__array_interface__)


def memory_map(x):
    with tempfile.TemporaryFile() as file:
        file.write(b"odd" + x.tobytes())
        file.flush()
        return np.memmap(file, x.dtype, "r", offset=3)


def mapped_buffer(x):
    memory = mmap.mmap(-1, x.nbytes)
    memory.write(x.tobytes())
    return memoryview(memory).cast(x.dtype.char)


PRODUCERS = {
    "pandas": lambda x: pd.Series(x, index=np.arange(len(x))[::-1]),
    "pandas index": pd.Index,
    "pandas nullable": lambda x: pd.Series(pd.array(x)),
    "pandas categories": lambda x: pd.Series(x, dtype="category"),
    "pandas over Arrow": lambda x: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(x))),
    "Arrow slice": lambda x: pa.array(np.concatenate([x[:3], x]))[3:],
    "Arrow chunks": lambda x: pa.chunked_array([x[:5], x[5:]]),
    "Arrow dictionary": lambda x: pa.array(x).dictionary_encode(),
    "Polars": pl.Series,
    "Polars chunks": lambda x: pl.concat([pl.Series(x[:5]), pl.Series(x[5:])], rechunk=False),
    "list": list,
    "memory map": memory_map,
    "mmap": mapped_buffer,
    "array": lambda x: memoryview(x) if x.dtype == bool else array.array(x.dtype.char, x),
    "ctypes": lambda x: np.ctypeslib.as_ctypes(x.copy()),
    "DLPack": lambda x: OnlyDLPack(np.repeat(x, 2)[::2]),
    "interface": OnlyInterface,
}


def plain_array(result):
    assert type(result) is np.ndarray
    return result


@pytest.mark.parametrize("producer", PRODUCERS)
def test_every_function_agrees_with_numpy(producer):
    inputs = draw_inputs(1000, 1)
    arrays = place(inputs, lambda x: PRODUCERS[producer](x) if x.ndim else x)
    arrays.target = inputs["target"].copy()
    for name, call in CALLS.items():
        assert_matches_cpu(name, inputs, call(arrays), plain_array)


@pytest.mark.parametrize("producer", PRODUCERS)
def test_a_function_may_capture_one(producer):
    table = PRODUCERS[producer](np.array([10, 20, 30, 40, 50, 60]))
    if producer == "pandas":  # `table[i]` means a label, and tests/expr refuses any but positions
        table = table.reset_index(drop=True)
    assert up.transform(lambda i: table[i], np.array([5, 0])).tolist() == [60, 10]


NULLS = {
    "pandas nullable": pd.Series([2, None], dtype="Int64"),
    "pandas categories": pd.Series([2, None], dtype="category"),
    "pandas over Arrow": pd.Series([2, None], dtype="float[pyarrow]"),
    "pandas table": pd.DataFrame({"a": [1, 2], "b": pd.array([2, None])}),
    "Arrow": pa.array([2, None]),
    "Arrow chunks": pa.chunked_array([[2], [None]], pa.int8()),
    "Arrow table": pa.table({"a": [2, None]}),
    "Arrow batch": pa.record_batch({"a": [2, None]}),
    "Arrow dictionary": pa.DictionaryArray.from_arrays([0, 1], pa.array([2, None])),
    "Arrow runs": pa.RunEndEncodedArray.from_arrays([1, 2], pa.array([2, None])),
    "Polars": pl.Series([2, None]),
    "Polars table": pl.DataFrame({"a": [2, None]}),
    "Polars rows": pl.Series([[2, None]], dtype=pl.Array(pl.Int8, 2)),
    "Polars struct": pl.Series([{"a": 2}, {"a": None}]),
}

NO_NUMBERS = {
    "pandas strings": pd.Series(["b", "a"]),
    "pandas periods": pd.period_range("2020", periods=2, freq="D"),
    "Arrow strings": pa.array(["b", "a"]),
    "Arrow decimals": pa.array([decimal.Decimal(1)] * 2),
    "Arrow lists": pa.array([[1], [2]]),
    "Polars strings": pl.Series(["b", "a"]),
    "Polars int128": pl.Series([2**70, 1], dtype=pl.Int128),
    "Polars lazy": pl.LazyFrame({"a": [1, 2]}),
    "list with None": [1, None],
    "list past 64 bits": [2**70, 1],
    "masked": np.ma.array([1, 2], mask=[0, 1]),
    "pointers": (ctypes.c_char_p * 2)(),
}


@pytest.mark.parametrize("case", NULLS)
def test_nulls_never_pass_for_nan(case):
    with pytest.raises(ValueError, match=r"`x` is a \w+\.\w+ with nulls"):
        up.copy(NULLS[case])


@pytest.mark.parametrize("case", NO_NUMBERS)
def test_what_holds_no_numbers_is_named(case):
    with pytest.raises((TypeError, ValueError), match=r"^`values` (has dtype|is a) "):
        up.sort_by_key(np.arange(2), NO_NUMBERS[case])


@pytest.mark.parametrize(
    "column", [pa.array([2, None] * 500), pd.Series(["b", "a"] * 500)], ids=["nulls", "strings"]
)
def test_every_function_refuses_them(column):
    arrays = place(draw_inputs(1000, 1), lambda x: column)
    arrays.target = np.zeros(1000, np.int32)
    for call in CALLS.values():
        with pytest.raises((TypeError, ValueError), match=r"^(`|the first array)"):
            call(arrays)
    assert not arrays.target.any()


def test_nulls_that_no_item_uses_are_no_fault():
    values = pa.array([2, None])
    assert up.copy(pa.DictionaryArray.from_arrays([0, 0], values)).tolist() == [2, 2]
    assert up.copy(pa.RunEndEncodedArray.from_arrays([2, 3], values)[:2]).tolist() == [2, 2]


def test_nan_and_nat_in_a_numpy_column_are_values():
    assert up.argsort(pd.Series([np.nan, 1.0])).tolist() == [1, 0]
    assert up.argsort(pd.Series([pd.NaT, pd.Timestamp("2020")])).tolist() == [1, 0]


@pytest.mark.parametrize(
    "table",
    [pd.DataFrame, lambda columns: pd.DataFrame(columns, dtype="Int64"), pa.table, pl.DataFrame],
)
def test_a_table_is_a_2d_array(table):
    ordered = up.sort(table({"a": [2**60 + 1, 1], "b": [0, 5]}), axis=0)
    assert ordered.tolist() == [[1, 0], [2**60 + 1, 5]]


@pytest.mark.parametrize("layout", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"])
def test_dlpack_carries_8_bit_floats(layout):
    torch = pytest.importorskip("torch")
    x = torch.tensor([2.0, 4.0]).to(getattr(torch, f"float8_{layout}"))
    assert up.gather(OnlyDLPack(x), np.array([1])).astype(np.float32).tolist() == [4]


def test_dlpack_carries_bfloat16():
    torch = pytest.importorskip("torch")
    ordered = up.sort(OnlyDLPack(torch.tensor([2.5, -1], dtype=torch.bfloat16)))
    assert (ordered.dtype.name, ordered.tolist()) == ("bfloat16", [-1, 2.5])


def test_a_memory_map_is_sorted_in_place(tmp_path):
    np.array([3, 1, 2]).tofile(tmp_path / "keys")
    keys = np.memmap(tmp_path / "keys", int, "r+")
    assert up.sort(keys, out=keys) is keys
    keys.flush()
    assert np.fromfile(tmp_path / "keys", int).tolist() == [1, 2, 3]


@pytest.mark.parametrize("producer", ["Arrow slice", "Arrow chunks", "Polars", "memory map"])
def test_what_is_immutable_is_not_written(producer):
    out = PRODUCERS[producer](np.arange(6))
    with pytest.raises((TypeError, ValueError), match=r"`out` .*(read-only|cannot be written)"):
        up.copy(np.zeros(6, int), out=out)
    assert np.asarray(out).tolist() == list(range(6))
