"""What users stored with a release opens in every later one.

`python -m tests.project.test_pickles VERSION`, with that release installed, adds its files.
"""

import pickle
import pickletools
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch

import upsweep as up
import upsweep.torch as ut

STORED = Path(__file__).with_name("stored")
PUBLIC = ("upsweep", "upsweep.views", "upsweep.torch", "upsweep.distributed")
X = np.array([3, 1, 3])


def values():
    vector = up.Vector(np.int32, memory="host")
    vector.extend([5, 1])
    return [
        up.Bounded(X, 2),
        up.select(torch.tensor(X), lambda v: v > 0, size=2),
        up.reduce_by_key(X, X, size=4),
        up.sort_by_key(X, X),
        up.topk(X, 1),
        up.partition(X, X > 2),
        up.run_length_encode(X),
        up.unique_inverse(X),
        up.unique_all(X),
        up.histogram(X, 2),
        up.minmax(X),
        up.expand(X),
        up.asarray(X, memory="host"),
        vector,
    ]


def public_objects():
    modules = map(import_module, PUBLIC)
    named = {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in m.__all__}
    return {name: value for name, value in named.items() if callable(value)}


def model():
    whole = torch.nn.ModuleList([ut.Embedding(4, 2, padding_idx=0), ut.EmbeddingBag(4, 2)])
    for layer in whole:
        layer.weight.data = torch.arange(8.0).view(4, 2)
    return whole


@pytest.mark.parametrize("path", sorted(STORED.glob("*.pickle")), ids=str)
def test_the_pickles_of_a_release_load(path, python):
    loaded, objects = pickle.loads(path.read_bytes())
    assert [(type(x), repr(x)) for x in loaded] == [(type(x), repr(x)) for x in values()]
    assert objects.items() <= public_objects().items()
    python("-c", "import pickle, sys; pickle.load(open(sys.argv[1], 'rb'))", path)  # no import yet


@pytest.mark.parametrize("path", sorted(STORED.glob("*.pt")), ids=str)
def test_the_whole_model_of_a_release_loads_and_trains(path):
    ids = torch.tensor([[0, 3, 3]])
    for loaded, new in zip(torch.load(path, weights_only=False), model(), strict=True):
        assert type(loaded) is type(new)
        for layer in loaded, new:
            layer(ids).square().sum().backward()
        assert new.weight.grad.any()
        assert torch.equal(loaded.weight.grad, new.weight.grad)


def test_each_release_left_both_files():
    assert sorted(path.name for path in STORED.iterdir()) == ["0.1.0.pickle", "0.1.0.pt"]


def test_a_new_pickle_names_only_public_paths():
    stored = pickle.dumps((values(), public_objects(), model()), protocol=2)
    named = (text for code, text, _ in pickletools.genops(stored) if code.name == "GLOBAL")
    ours = {text.replace(" ", ".") for text in named if text.startswith("upsweep")}
    assert ours == public_objects().keys()
    assert list(map(repr, pickle.loads(stored)[0])) == list(map(repr, values()))


if __name__ == "__main__":
    (STORED / f"{sys.argv[1]}.pickle").write_bytes(pickle.dumps((values(), public_objects())))
    torch.save(model(), STORED / f"{sys.argv[1]}.pt")
