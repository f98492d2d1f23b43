"""The sampling benchmark runs, and refuses wrong results."""

import pytest

import upsweep as up
from benchmarks import sampling
from benchmarks.harness.measure import Refused


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(sampling, "VOCABULARY", 200)
    monkeypatch.setattr(sampling, "BATCHES", {"cpu": (16,)})
    monkeypatch.setattr(sampling, "TOP", sampling.TopRow("top-k 9", 9, {"cpu": ((4, 200),)}, 3))


def test_every_row_is_timed(capsys):
    sampling.main(["--device", "cpu"])
    assert capsys.readouterr().out.count("PyTorch") == len(sampling.ROWS) + 1


def test_a_wrong_token_is_refused(monkeypatch):
    monkeypatch.setattr(up, "sample", lambda logits, **_: logits.argmin(1))
    with pytest.raises(Refused, match="Upsweep drew a token"):
        sampling.main(["--device", "cpu", "top-p"])


def test_wrong_indices_of_a_top_k_are_refused(monkeypatch):
    monkeypatch.setattr(up, "topk", lambda x, k: (x.topk(k).values, x.topk(k).indices.flip(1)))
    with pytest.raises(Refused, match="array 1 differs"):
        sampling.main(["--device", "cpu", "top-k 9"])
