"""The host's side of error records. The tests play the kernels."""

import ctypes

import pytest

from tests.emulator.memory import Allocation
from upsweep.backends.cuda.runtime.error_records import ErrorRecords


@pytest.fixture
def queued():
    return []


@pytest.fixture
def records(queued):
    pages = []

    def allocate(size):
        pages.append(Allocation(size))
        return pages[-1].address

    return ErrorRecords(allocate, lambda *clearing: queued.append(clearing) or True)


def words(records, stream):
    return (ctypes.c_int64 * 4).from_address(records.address(stream))


def test_every_stream_has_its_own_clear_record(records):
    addresses = [records.address(stream) for stream in range(200)]
    assert len(set(addresses)) == 200
    assert addresses == [records.address(stream) for stream in range(200)]
    assert records.take(0) is None


def test_a_half_written_record_is_left_for_later(records):
    words(records, 7)[:] = (1, 0, 12, 0)
    assert records.take(7) is None
    words(records, 7)[:] = (1, 3, 12, 10)
    assert records.take(7) == (3, 12, 10)


@pytest.mark.parametrize("caller", [0, None])
def test_errors_of_other_streams_are_taken_one_by_one(records, queued, caller):
    for stream in range(200):
        records.address(stream)
    words(records, 5)[:] = (1, 3, -9, 4)
    words(records, 150)[:] = (1, 6, 8, 2)
    assert [records.take(caller) for _ in range(3)] == [(3, -9, 4), (6, 8, 2), None]
    assert words(records, 5)[:] == words(records, 150)[:] == [0, 0, 0, 0]
    assert not queued


def test_a_kernel_that_is_still_running_cannot_report_twice(records, queued):
    words(records, 7)[:] = (1, 3, 12, 10)
    assert records.take(7) == (3, 12, 10)
    assert words(records, 7)[:] == [1, 0, 0, 0]
    assert queued == [(7, records.address(7), 8)]
