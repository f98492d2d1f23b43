"""The sampling benchmark runs, and refuses a token that the filters drop."""

import pytest

import upsweep as up
from benchmarks import sampling
from benchmarks.harness.measure import Refused


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(sampling, "VOCABULARY", 200)
    monkeypatch.setattr(sampling, "BATCHES", {"cpu": (16,)})


def test_every_row_is_timed(capsys):
    sampling.main(["--device", "cpu"])
    assert capsys.readouterr().out.count("PyTorch") == len(sampling.ROWS)


def test_a_wrong_token_is_refused(monkeypatch):
    monkeypatch.setattr(up, "sample", lambda logits, **_: logits.argmin(1))
    with pytest.raises(Refused, match="Upsweep drew a token"):
        sampling.main(["--device", "cpu", "top-p"])
