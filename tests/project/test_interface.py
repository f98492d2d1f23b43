"""What has been released keeps working: interface.txt records it."""

import pytest

from tests.project.interface import CHANGELOG, breaks, current, recorded, unannounced


def test_nothing_that_was_recorded_is_broken():
    assert unannounced(breaks(recorded(), current()), CHANGELOG.read_text()) == []


def test_every_addition_is_recorded():
    assert current() == recorded(), "run `python -m tests.project.interface`"


@pytest.mark.parametrize(
    ("new", "broken"),
    [
        ("f(x, op=add, *, init=None, seed)", False),
        ("f(x, op=add, *, seed, size=None, init=None)", False),
        ("f(x, op=add, init=None, *, seed=0, **options)", False),
        ("g(x, op=add, *, init=None, seed)", True),
        ("f", True),
        ("f(y, op=add, *, init=None, seed)", True),
        ("f(x, /, op=add, *, init=None, seed)", True),
        ("f(x, *, op=add, init=None, seed)", True),
        ("f(x, axis=0, op=add, *, init=None, seed)", True),
        ("f(x, op, *, init=None, seed)", True),
        ("f(x, op=add, *, init=0, seed)", True),
        ("f(x, op=add, *, seed)", True),
        ("f(x, op=add, *, init=None, seed, size)", True),
    ],
)
def test_a_break_is_told_from_an_addition(new, broken):
    assert bool(breaks(["f(x, op=add, *, init=None, seed)"], [new, "h(y)"])) == broken


def test_a_lost_flag_or_field_is_a_break():
    old = ["$ upsweep audit --json", "upsweep.topk returns values, indices"]
    assert breaks(old, ["$ upsweep audit --yaml", "upsweep.topk returns indices, values"]) == old


def test_a_break_is_accepted_only_if_the_newest_release_names_it():
    changelog = """# Changelog
## 0.3.0
- **Breaks** `upsweep.sort`: pass `key=` by name.
- **Breaks** `upsweep audit --pid`: use `--process`.
- `upsweep.scan` is faster.
## 0.2.0
- **Breaks** `upsweep.topk`: the result has a third field.
"""
    named = ["upsweep.sort(x, key)", "$ upsweep audit --pid VALUE"]
    others = ["upsweep.sort_by_key(k, v)", "upsweep.scan(x)", "upsweep.topk returns values"]
    assert unannounced(named + others, changelog) == others
