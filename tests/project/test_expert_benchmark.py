"""`python -m benchmarks.experts` runs, and times nothing that is wrong."""

import pytest

import upsweep.torch as ut
from benchmarks import experts
from benchmarks.harness.measure import Refused

SMALL = ["--device", "cpu", "permute, 32*", "unpermute, 32*", "layer, 64*"]


def test_each_kind_of_row_is_printed(capsys):
    experts.main(SMALL)
    names = [line.partition(",")[0] for line in capsys.readouterr().out.splitlines()[2:]]
    assert names == ["permute", "unpermute", "layer"]


def test_a_wrong_result_is_refused(monkeypatch):
    right = ut.moe_unpermute
    monkeypatch.setattr(ut, "moe_unpermute", lambda rows, slots, gates: right(rows, slots))
    with pytest.raises(Refused):
        experts.main(SMALL)
