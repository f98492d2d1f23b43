"""Users' pickles and checkpoints name these, so they must stay where they are."""

import pickle
import pickletools

import numpy as np
import pytest

import upsweep as up
import upsweep.torch as ut

X = np.arange(3)
STORED = {
    "algorithms.bounded Bounded": lambda: up.Bounded(X, 2),
    "algorithms.results KeysValues": lambda: up.sort_by_key(X, X),
    "algorithms.results ValuesIndices": lambda: up.topk(X, 1),
    "algorithms.select Partition": lambda: up.partition(X, X > 0),
    "algorithms.unique UniqueAll": lambda: up.unique_all(X),
    "containers.array _restored": lambda: up.asarray(X, memory="host"),
    "containers.vector _restored": lambda: up.Vector(np.int32),
    "expr.operators add": lambda: up.add,
    "torch.bags EmbeddingBag": lambda: ut.EmbeddingBag(2, 2),
    "torch.embeddings Embedding": lambda: ut.Embedding(2, 2),
}


@pytest.mark.parametrize("name", STORED)
def test_a_pickle_names_what_earlier_ones_did(name):
    value = STORED[name]()
    stored = pickle.dumps(value, protocol=2)
    named = {text for code, text, _ in pickletools.genops(stored) if code.name == "GLOBAL"}
    assert {text for text in named if text.startswith("upsweep")} == {f"upsweep.{name}"}
    assert type(pickle.loads(stored)) is type(value)
