"""The benchmarks of wall time: benchmarks.wall, benchmarks.jobs and benchmarks.overhead."""

import inspect
import re
import textwrap
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count, groupby
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import upsweep.torch as ut
from benchmarks import overhead
from benchmarks.harness import loops, summary
from benchmarks.harness.machines import open_for_wall_time
from benchmarks.harness.measure import Refused
from benchmarks.harness.results import OURS, Result, Run
from benchmarks.jobs import job, libraries
from benchmarks.jobs import run as jobs
from benchmarks.wall import cell, functions, operators
from benchmarks.wall import run as wall
from benchmarks.wall.work import WIDTH, Work, lengths, of

NEGATE = Work("up.negate", of("terms"), np.negative, {"numpy": lambda _, x: -x})


@pytest.fixture(autouse=True)
def _one_loop_a_turn(monkeypatch):
    monkeypatch.setitem(loops.TURN, "cpu", 1e-9)


@pytest.fixture
def run(tmp_path):
    def run(command, *arguments):
        path = tmp_path / "run.json"
        status = command.main(["--device", "cpu", "--json", str(path), *arguments])
        return status, Run.load(path)

    return run


@pytest.fixture
def rows(monkeypatch):
    def rows(*works):
        monkeypatch.setattr(operators, "ON_CPU", ())
        monkeypatch.setattr(functions, "ONLY_ON_CPU", ())
        monkeypatch.setattr(functions, "ROWS", works)

    return rows


def test_every_operator_has_a_row():
    switches = {"enable", "enabled", "disable", "routed_calls"}
    public = {name for name in ut.__all__ if not inspect.isclass(getattr(ut, name))} - switches
    assert {work.function for work in operators.ROWS} == {f"ut.{name}" for name in public}
    assert len(wall.rows_of(True)) == len(operators.ROWS) + len(functions.ROWS)


@pytest.mark.parametrize("n", wall.SIZES["cuda"])
def test_the_inputs_differ_in_length_and_in_rows(n):
    assert len({length // WIDTH for length in lengths(n)}) == 16
    assert np.mean(lengths(n)) == pytest.approx(n, rel=0.01)


@pytest.mark.parametrize(
    ("on_tensors", "title"),
    [(True, title) for title in wall.rows_of(True)]
    + [(False, work.title) for work in (*functions.ROWS, *functions.ONLY_ON_CPU)],
)
def test_a_row_agrees_with_every_peer(on_tensors, title):
    work, machine = wall.rows_of(on_tensors)[title], open_for_wall_time("cpu", on_tensors)
    result = cell.measure(cell.Inputs(machine, 1000), work)
    assert result.errors == {}
    assert set(result.seconds) == {OURS, *(["torch"] if on_tensors else work.peers)}


def wrong_at(call):
    calls = count()
    return lambda x: x if next(calls) == call else -x


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (partial(wrong_at, 15), "array 0 differs"),
        (partial(wrong_at, 16 * 3), "array 0 differs"),  # after the check and two loops
        (lambda: lambda x: -x[1:], "has shape"),
        (lambda: lambda x: (-x, -x), "2 arrays, not 1"),
        (lambda: lambda x: x[len(x)], "IndexError"),
    ],
)
def test_a_wrong_row_gets_no_time_and_the_rest_still_run(run, rows, capsys, make, message):
    rows(replace(NEGATE, title="up.wrong", ours=make()), NEGATE)
    status, found = run(wall, "--sizes", "1000")
    wrong, right = found.results
    assert status == 1
    assert message in wrong.errors[OURS]
    assert (set(wrong.seconds), set(right.seconds)) == ({"numpy"}, {OURS, "numpy"})
    assert "(1 failed)" in capsys.readouterr().out


def test_only_rounded_floats_may_differ_and_only_a_little():
    x = np.float32([1, 1000])
    loops.compare([x + 0.5], [x], rounds=True)
    for found, right, rounds in [
        (x + 0.5, x, False),
        (x + 2, x, True),
        (x * np.nan, x, True),
        (x.astype(float), x, True),
        (np.array([1, 10**6]), np.array([0, 10**6]), True),
    ]:
        with pytest.raises(Refused):
            loops.compare([found], [right], rounds)


def test_the_sides_take_turns_and_a_hiccup_does_not_count(monkeypatch):
    now, log, costs = [0.0], [], iter([1, 9, 1, 1, 1])

    def spend(name, seconds):
        log.append(name)
        now[0] += seconds

    @contextmanager
    def setting():
        spend("setting", 100)
        yield

    monkeypatch.setattr(loops, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    monkeypatch.setitem(loops.TURN, "cpu", 1)
    machine = SimpleNamespace(name="cpu", wait=lambda: now.append(now[0]))
    sides = {
        "quick": loops.Side([lambda: spend("quick", next(costs))]),
        "slow": loops.Side([partial(spend, "slow", 50)] * 2, setting),
    }
    found = loops.time_in_turns(machine, sides)
    assert {name: timing.wall for name, timing in found.items()} == {"quick": 1, "slow": 50}
    assert [name for name, _ in groupby(log)] == ["quick", "setting", "slow"] * 2 + ["quick"]


def test_a_failed_cell_counts_as_lost():
    seconds = [{OURS: 1, "torch": 8, "numpy": 9}, {OURS: 2, "torch": 1}, {"torch": 1}]
    results = [Result("", str(at), "wall", 1, seconds=each) for at, each in enumerate(seconds)]
    assert summary.summarise(results).cells() == ("2.00x", "4.25x", "33% (1 failed)", "0.50x 1")


def test_only_a_run_of_every_cell_is_whole(run, rows, monkeypatch):
    rows(NEGATE, replace(NEGATE, title="up.other, twice"))
    monkeypatch.setitem(wall.SIZES, "cpu", [1000, 2000])
    _, found = run(wall)
    assert (found.device, found.is_whole, found.is_finished) == ("cpu-wall", True, True)
    assert [each.n for each in found.results] == [1000, 1000, 2000, 2000]
    for arguments in ["up.other"], ["--sizes", "10^3"]:
        _, found = run(wall, *arguments)
        assert (len(found.results), found.is_whole) == (2, False)


def test_a_ruined_process_hands_the_remaining_cells_to_a_new_one(run, rows, monkeypatch):
    rows(*(replace(NEGATE, title=title, ours=abs) for title in ("up.scan", "up.copy")))
    monkeypatch.setattr(open_for_wall_time("cpu", False), "tidy", lambda: False)
    _, found = run(wall, "--sizes", "1000")
    assert [OURS in result.seconds for result in found.results] == [False, True]


def test_a_profile_counts_what_each_side_runs(run):
    _, found = run(wall, "up.count", "--tensors", "--sizes", "1000", "--profile", "1000")
    theirs = found.results[0].details["torch"]
    assert {name: calls for name, (calls, _) in theirs["kernels"].items()} == {"gt": 1, "sum": 1}
    assert theirs["launches"] == 2
    assert min(theirs["device"], theirs["host"]) > 0


def test_other_processes_fill_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("UPSWEEP_CACHE_DIR", str(tmp_path))
    wall.compile_ahead("cpu", ["up.scan"], [1000])
    assert list(tmp_path.glob("cpu/*.entry"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sort"], "no row matches 'sort'"),
        (["--sizes", "1e6"], "is not like"),
        (["--sizes", "10"], "sizes run from"),
        (["--tensors", "--sizes", "1000", "--profile", "2000"], "among --sizes"),
    ],
)
def test_a_bad_option_is_named(run, capsys, arguments, message):
    with pytest.raises(SystemExit):
        run(wall, *arguments)
    assert message in capsys.readouterr().err


def test_a_job_is_checked_timed_and_listed(run, monkeypatch, capsys):
    def changes():
        x = torch.rand(1 << 16)
        return lambda: x.sort().values + ut.routed_calls().total()

    monkeypatch.setattr(
        libraries,
        "JOBS",
        (
            job.Job("missing", 1, partial(__import__, "no_such_library")),
            job.Job("changes", 1, changes),
            job.Job("sorts", 1, lambda: torch.rand(1 << 16).argsort(stable=True).float().argsort),
        ),
    )
    ut.routed_calls(reset=True)
    status, found = run(jobs, "--operators")
    missing, changed, sorts = found.results
    assert (status, found.device, found.is_finished) == (1, "cpu-jobs", True)
    assert "ModuleNotFoundError" in missing.errors["torch"]
    assert ("differs" in changed.errors[OURS], changed.seconds) == (True, {})
    assert set(sorts.seconds) == {OURS, "torch"}
    assert sorts.details[OURS] == {"routed": {"sort": 1}}
    assert re.search(r"100% .* 1 x argsort\(\[65536\]\) -> sort", capsys.readouterr().out)


def test_compiled_kernels_and_numpys_partitions_are_counted(capsys):
    assert overhead.main(["up.scan", "up.kth"]) == 0
    counts = dict(re.findall(r"(?m)^(up\.\w+).*s +([\d.]+) +\S+ .?s$", capsys.readouterr().out))
    assert counts == {"up.kth": "3", "up.scan": "1"}


def test_a_leak_shows_in_the_resident_memory(python):
    """In a new process: the heap that other tests have freed is resident, and would hide a leak."""
    script = """
        import numpy as np
        from benchmarks import overhead
        kept = []
        overhead.CHANGING += (lambda x, ids, seed: kept.append(np.ones(5 << 20)),)
        overhead.main(["--memory", "40"])
        print(len(kept))
    """
    *tenths, growth, kept = python("-c", textwrap.dedent(script)).splitlines()
    assert (len(tenths), kept) == (10, "3")
    assert float(growth.split()[-2]) > 100
