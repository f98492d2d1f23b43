"""The scalars and columns of pandas, Arrow and Polars keep their values, or are refused by name."""

import datetime
import decimal

import numpy as np
import pytest

import upsweep as up
from tests.conformance.oracle import same

pd, pa, pl = map(pytest.importorskip, ["pandas", "pyarrow", "polars"])

B = 2**53


@pytest.mark.parametrize("dtype", ["M8[ns]", "m8[ns]"])
def test_pandas_scalars_keep_their_nanoseconds(backend, dtype):
    times = np.array([1, 500, 900], dtype)
    x, middle = backend.put(times), pd.Series(times)[1]
    same(backend, up.searchsorted(x, middle), np.int64(1))
    same(backend, up.reduce(backend.put(times[:1]), up.maximum, init=middle), times[1])
    same(backend, up.copy(up.views.constant(middle, 1), like=x), times[1:2])
    same(backend, up.select(x, np.isnat, size=1, fill_value=middle).data, times[1:2])
    same(backend, up.count(x, lambda v: v == middle), np.int64(1))
    vector = up.Vector(dtype)
    vector.append(middle)
    vector.extend([middle, pd.NaT])
    assert np.asarray(vector).view(np.int64).tolist() == [500, 500, -(2**63)]


@pytest.mark.parametrize("dtype", ["M8[D]", "m8[ns]"])
def test_pandas_nat_is_a_missing_date_or_duration(backend, dtype):
    times = np.array([1, "NaT"], dtype)
    x = backend.put(times)
    same(backend, up.searchsorted(x, pd.NaT), np.int64(1))
    same(backend, up.reduce(x, up.maximum, init=pd.NaT), times[1])
    same(backend, up.select(x, lambda v: v > v, size=1, fill_value=pd.NaT).data, times[1:])
    same(backend, up.scatter(x, backend.put(np.array([0])), pd.NaT), times[[1, 1]])


def test_an_unused_null_rounds_no_ids():
    ids = pa.DictionaryArray.from_arrays([0, 1], pa.array([B + 1, B, None]))
    chunks = pa.chunked_array([ids, ids])
    for column in pa.chunked_array([ids]), chunks, pd.Series(pd.arrays.ArrowExtensionArray(chunks)):
        assert up.unique_values(column).tolist() == [B, B + 1]
    with pytest.raises(ValueError, match="with nulls"):
        up.copy(pd.arrays.ArrowExtensionArray(pa.DictionaryArray.from_arrays([2], ids.dictionary)))


@pytest.mark.parametrize("table", [pd.DataFrame, pa.table, pl.DataFrame])
def test_a_table_rounds_nothing(table):
    assert up.copy(table({"a": [B], "b": [0.5]})).tolist() == [[B, 0.5]]
    assert up.copy(table({"a": np.uint64([B + 1]), "b": [-1]})).tolist() == [[B + 1, -1]]
    with pytest.raises(ValueError, match=f"float64 cannot hold {B + 1}.*as a tuple"):
        up.copy(table({"a": [B + 1], "b": [0.5]}))
    with pytest.raises(ValueError, match="no one type holds"):
        up.copy(table({"a": [1], "b": np.array([1], "M8[ms]")}))


@pytest.mark.parametrize("column", [pl.Series, pa.array])
def test_a_struct_is_a_record(column):
    x = column([{"a": 1, "b": 2}, {"a": 2, "b": 1}])
    assert up.isin(x, x[:1]).tolist() == [True, False]
    assert up.copy(column([{"a": B + 1, "b": {"c": 0.5}}])).tolist() == [(B + 1, (0.5,))]


def test_ordered_categories_are_never_ordered_by_value():
    falling = pd.Categorical([1, 3], categories=[3, 2, 1], ordered=True)
    for column in falling, pd.Series(falling), pd.DataFrame({"a": falling}), pa.array(falling):
        with pytest.raises(TypeError, match="whose order is not that of its values: pass `"):
            up.reduce(column, up.maximum)
    for column in falling.as_unordered(), falling.reorder_categories([1, 2, 3]):
        assert up.reduce(column, up.maximum) == 3


def test_an_object_with_only_arrows_interface():
    class OnlyArrow:
        def __init__(self, items):
            self.source = pa.array(items)

        def __arrow_c_array__(self, requested_schema=None):
            return self.source.__arrow_c_array__(requested_schema)

    assert up.sort(OnlyArrow([B + 1, 2])).tolist() == [2, B + 1]
    with pytest.raises(ValueError, match="with nulls"):
        up.sort(OnlyArrow([1, None]))


def test_date32_is_read_as_days():
    days = [datetime.date.max, datetime.date.min]
    for column in pd.Series(days, dtype="date32[pyarrow]"), pa.array(days), pl.Series(days):
        assert up.sort(column).tolist() == days[::-1]


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pd.Series(pd.to_datetime([0], utc=True)), r"datetime64\[\w+, UTC\]: .*tz_convert\(None\)"),
        (pd.Series([datetime.date.max]), r"object \(date\): .*astype"),
        (pd.Series([decimal.Decimal(1)]), r"object \(Decimal\): cast"),
        (pa.array([decimal.Decimal(1)]), r"decimal128\(1, 0\): cast"),
        (pl.Series([decimal.Decimal(1)]), r"Decimal.*: cast"),
        (pd.Series(["a"], dtype="category"), r"category of \w+: .*cat\.codes"),
        (pa.array(["a"]).dictionary_encode(), r"dictionary<values=string.*indices"),
        (pl.Series(["a"], dtype=pl.Categorical), r"Categorical.*to_physical"),
        (pa.array(["a"]), "string: number the strings"),
    ],
)
def test_a_refusal_names_the_type_and_the_remedy(column, message):
    with pytest.raises(TypeError, match=f"`x` has dtype {message}"):
        up.sort(column)
