import pickle

import numpy as np
import pytest

import upsweep as up
from upsweep.memory import blocks


def test_it_behaves_as_a_list_does(memory):
    random, vector, model = np.random.default_rng(0), up.Vector(np.int32, memory=memory), []
    for step in random.integers(0, 7, 150).tolist():
        n = int(random.integers(20))
        if step == 0:
            vector.append(n)
            model.append(n)
        elif step == 1:
            vector.extend(range(n))
            model.extend(range(n))
        elif step == 2:
            vector.extend(vector[:n])
            model.extend(model[:n])
        elif step == 3:
            vector.resize(n, fill_value=-1)
            model = (model + [-1] * n)[:n]
        elif step == 4:
            wanted = max(vector.capacity, 3 * n)
            vector.reserve(3 * n)
            assert vector.capacity == wanted
        elif step == 5:
            vector.shrink_to_fit()
            assert vector.capacity == len(model)
        elif n < 5:
            capacity = vector.capacity
            vector.clear()
            model.clear()
            assert vector.capacity == capacity
        assert (len(vector), vector.tolist()) == (len(model), model)


def test_functions_see_only_the_live_items(memory):
    vector = up.Vector(np.int32, memory=memory)
    vector.extend([3, 1, 2, 9])
    vector.resize(3)
    assert up.scan(vector, dtype=np.int32, out=vector) is vector
    vector.append(vector[0])
    twin = pickle.loads(pickle.dumps(vector))
    assert (type(twin), twin.memory, twin.tolist()) == (up.Vector, memory, [3, 4, 6, 3])


def test_appending_moves_it_seldom():
    vector, capacities = up.Vector(int), set()
    for i in range(1000):
        vector.append(i)
        capacities.add(vector.capacity)
    assert len(capacities) == 11


def test_records():
    vector = up.Vector([("id", "i4"), ("weight", "f4")])
    vector.extend([(2, 0.5)])
    vector.append((1, 1.5))
    vector.resize(3)
    assert up.copy(vector).tolist() == [(2, 0.5), (1, 1.5), (0, 0)]
    assert vector["id"].tolist() == [2, 1, 0]


def test_a_view_outlives_a_move():
    vector = up.Vector(int)
    vector.extend([1, 2])
    view = np.asarray(vector)
    vector.reserve(100)
    vector[0] = 7
    assert view.tolist() == [1, 2]


@pytest.mark.parametrize("memory", ["pinned", "device", "managed"])
def test_reserve_leaks_nothing(emulator, monkeypatch, memory):
    monkeypatch.setattr(blocks, "CACHE_BYTES", 0)
    vector, live = up.Vector(np.int32, memory=memory), emulator.device.memory.live
    vector.extend(np.int32([1, 2]))
    for capacity in range(10, 20):
        vector.reserve(capacity)
        assert [block.bytes().size for _, block in live.values()] == [4 * capacity]
    del vector
    assert not live


@pytest.mark.parametrize(
    ("method", "argument", "kind"),
    [
        ("append", 1.5, ValueError),
        ("append", 300, ValueError),
        ("append", [1], ValueError),
        ("append", "a", TypeError),
        ("extend", [300], OverflowError),
        ("extend", [0.5], TypeError),
        ("extend", [[1]], ValueError),
        ("resize", -1, ValueError),
        ("reserve", 2.0, TypeError),
        ("reserve", 2**62, MemoryError),
    ],
)
def test_a_failure_changes_nothing(method, argument, kind):
    vector = up.Vector(np.int8)
    vector.extend([1, 2])
    with pytest.raises(kind):
        getattr(vector, method)(argument)
    assert (vector.tolist(), vector.capacity) == ([1, 2], 2)


def test_it_is_true_unless_empty():
    vector = up.Vector(np.int8)
    assert not vector
    for _ in range(2):
        vector.append(0)
        assert vector


def test_a_lazy_view_sees_the_items_as_they_are_when_it_is_read():
    vector = up.Vector(np.int64)
    vector.extend(range(5000))
    backwards = up.views.reverse(vector)
    vector.resize(2)
    vector.shrink_to_fit()
    assert up.copy(backwards).tolist() == [1, 0]
