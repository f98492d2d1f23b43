import re
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
import torch

import upsweep as up
from benchmarks import awkward, cub, growth, publish, scaling
from benchmarks.distributions import DISTRIBUTIONS, keys
from benchmarks.harness import first_call, machines, report
from benchmarks.harness.measure import measure
from benchmarks.harness.results import OURS, Result, Run
from benchmarks.rows import cpu, gpu, real_keys
from benchmarks.run import main
from benchmarks.searches import searches
from upsweep.backends.cuda.tuning import HOPPER, PORTABLE
from upsweep.ir.backend import Limits

NEGATE = replace(
    cpu.ROWS[0],
    name="negate",
    title="negate",
    inputs=lambda data: (data.addends(),),
    expected=np.negative,
    ours=np.negative,
    peers={"numpy": lambda np, x: np.negative(x)},
)


@pytest.fixture
def run(tmp_path):
    def run(*arguments):
        path = tmp_path / "run.json"
        status = main(["--device", "cpu", "--sizes", "3000", "--json", str(path), *arguments])
        return status, Run.load(path)

    return run


def test_every_cpu_row_is_checked_and_timed_beside_every_peer(run):
    status, found = run(*(row.name for row in cpu.ROWS))
    assert status == 0
    assert [result.name for result in found.results] == [row.name for row in cpu.ROWS]
    along_axes = ("argsort-rows-32", "argsort-rows-1024", "scan-axis-1", "sum-axis-0", "sum-axis-1")
    unable = {"sort-uint32": "torch"} | dict.fromkeys(along_axes, "polars")
    for result in found.results:
        assert set(result.seconds) == {OURS, "numpy", "torch", "polars"} - {unable.get(result.name)}
    assert found.machine["versions"]["numpy"] == np.__version__


class Tensors(machines.Cpu):
    """Runs a GPU's rows on the CPU."""

    xp = torch
    equal = machines.Gpu.equal
    contender = machines.Gpu.contender


@pytest.mark.parametrize("row", gpu.ROWS, ids=lambda row: row.name)
def test_a_gpu_row_is_right_on_cpu_tensors(row, monkeypatch):
    monkeypatch.setattr(real_keys, "CORPUS", publish.ROOT / "examples")
    result = measure(Tensors(["torch"]), replace(row, peers={}), 3000, row.distribution)
    assert result.errors == {}
    assert OURS in result.seconds


def test_start_up_is_timed_in_new_processes(run):
    status, found = run("first-call")
    assert status == 0
    assert [set(result.seconds) for result in found.results] == [{OURS}] * 3


def right_only_once():
    calls = count()
    return lambda x: x if next(calls) else -x


@pytest.mark.parametrize(
    ("ours", "message"),
    [
        (lambda x: np.r_[-x[:-1], x[-1:]], "wrong result: array 0 differs"),
        (lambda x: -x[:-1], "wrong result: array 0 differs"),
        (lambda x: -x.astype(np.float64), "wrong result: array 0 is float64, not float32"),
        (lambda x: (-x, -x), "wrong result: 2 arrays, not 1"),
        (right_only_once(), "wrong result: array 0 differs"),
        (lambda x: x[len(x)], "IndexError"),
    ],
)
def test_a_wrong_row_gets_no_time_and_the_rest_still_run(run, monkeypatch, capsys, ours, message):
    monkeypatch.setattr(cpu, "ROWS", (replace(NEGATE, name="wrong", ours=ours), NEGATE))
    status, found = run("wrong", "negate")
    wrong, right = found.results
    assert status == 1
    assert message in wrong.errors[OURS]
    assert set(wrong.seconds) == {"numpy"}
    assert set(right.seconds) == {OURS, "numpy"}
    assert f"FAILED upsweep: {wrong.errors[OURS]}" in capsys.readouterr().out


def test_scaling_times_each_thread_count_and_refuses_a_result_that_depends_on_it():
    most = up.get_num_threads()
    try:
        assert list(scaling.measure(NEGATE, 100, [1, 2, 4]).seconds) == ["1", "2", "4"]
        with pytest.raises(SystemExit, match="changes with 2 threads"):
            scaling.measure(replace(NEGATE, ours=lambda x: x * up.get_num_threads()), 100, [1, 2])
    finally:
        up.set_num_threads(most)


def test_growth_names_the_row_whose_memory_outgrows_its_input(monkeypatch, capsys):
    greedy = replace(NEGATE, name="greedy", title="greedy", ours=lambda x: x[:, None] < x)
    monkeypatch.setattr(cpu, "ROWS", (NEGATE, greedy))
    assert growth.main(["negate", "greedy", "--size", "300"]) == 1
    *_, modest, wasteful = capsys.readouterr().out.splitlines()
    assert "missed: memory" in wasteful
    assert "missed: memory" not in modest


def test_awkward_inputs_give_the_results_of_pytorch(monkeypatch, capsys):
    monkeypatch.setattr(Tensors, "time", lambda *_: 1.0)
    monkeypatch.setattr(awkward, "open_for_wall_time", lambda *_, **__: Tensors(["torch"]))
    monkeypatch.setattr(awkward, "ROWS", [*awkward.ROWS, replace(awkward.ROWS[0], target=1.1)])
    assert awkward.main(["--size", "5000"]) == 1
    *others, last = capsys.readouterr().out.splitlines()[3:]
    assert [line for line in others if "(" in line] == []
    assert "(too slow)" in last


def test_a_wrong_peer_gets_no_time(run, monkeypatch):
    monkeypatch.setattr(cpu, "ROWS", (replace(NEGATE, peers={"numpy": lambda _, x: x}),))
    status, found = run("negate")
    assert status == 1
    assert set(found.results[0].seconds) == {OURS}


def test_a_ruined_process_hands_the_remaining_rows_to_a_new_one(run, monkeypatch):
    ruined = tuple(replace(row, ours=np.negative) for row in cpu.ROWS)
    monkeypatch.setattr(cpu, "ROWS", ruined)
    monkeypatch.setattr(machines.Cpu, "tidy", lambda _: False)
    status, found = run("scan-float32", "scan-int64", "--peers", "numpy")
    assert status == 1
    assert [OURS in result.seconds for result in found.results] == [False, True]


def test_rows_peers_and_distributions_can_be_chosen(run):
    _, found = run("sort-*32", "--peers", "polars", "--distributions", "zipf,sorted")
    assert [(each.name, each.distribution, set(each.seconds)) for each in found.results] == [
        (name, distribution, {OURS, "polars"})
        for name in ("sort-uint32", "sort-float32")
        for distribution in ("zipf", "sorted")
    ]


def test_a_sweep_checks_every_case_and_no_row_spoils_the_keys_of_the_next(run, monkeypatch):
    seen = []
    swept = replace(NEGATE, inputs=lambda data: (data.keys("int32"),), distribution="uniform")
    spoiling = replace(swept, name="spoiling", ours=lambda x: x.fill(7) or x)
    watching = replace(swept, expected=lambda x: seen.append(x.copy()) or -x)
    monkeypatch.setattr(cpu, "ROWS", (spoiling, watching))
    status, found = run("spoiling", "negate", "--sweep", "--peers", "numpy")
    assert status == 1
    assert [(each.name, OURS in each.seconds) for each in found.results] == (
        [("spoiling", False)] * 9 + [("negate", True)] * 9
    )
    for result, x in zip(found.results[9:], seen, strict=True):
        assert np.array_equal(x, keys(result.distribution, "int32", 3000))


@pytest.mark.parametrize(("seconds", "samples"), [(0.1, 3), (0.6, 2), (1.5, 1)])
def test_only_slow_calls_get_fewer_than_three_samples(seconds, samples):
    calls = count()
    assert machines.median_of(lambda: seconds + 0 * next(calls), budget=0, patience=1) == seconds
    assert next(calls) == samples


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["shuffle"], "no row matches 'shuffle'"),
        (["--peers", "cub"], "--peers: no cub among"),
        (["--distributions", "odd"], "--distributions: no odd among"),
        (["--commit", "HEAD"], "'HEAD' is not a hash"),
        (["--sizes", "1e6"], "is not like"),
        (["--sizes", "2^31"], "sizes run from 1 to 2^30"),
    ],
)
def test_a_bad_option_is_named(run, capsys, arguments, message):
    with pytest.raises(SystemExit):
        run(*arguments)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("fields", "target", "met"),
    [
        ({"target": 1.5}, "1.5x", "yes"),
        ({"target": 1.6}, "1.6x", "NO"),
        ({"target": 4, "rival": "torch"}, "4x PyTorch (4.00x)", "yes"),
        ({"target": 1, "rival": "jax"}, "1x JAX (absent)", ""),
        ({"target": 1, "peak_limit_mib": 9, "peak_mib": {OURS: 10}}, "1x", "NO"),
        ({"allowance": 15e-6, "rival": "numpy"}, "NumPy + 15.0 µs", ""),
        ({"allowance": 1, "rival": "cub"}, "CUB + 1.00 s", "yes"),
        ({"allowance": 1, "kind": "start"}, "1.00 s", "NO"),
    ],
)
def test_a_target_is_judged_against_its_own_peer(fields, target, met):
    seconds = {OURS: 2.0, "cub": 3.0, "torch": 8.0}
    result = replace(Result("a", "A", "usual", 8, seconds=seconds), **fields)
    assert report.cells(result) == ("A", "2.00 s", "CUB 3.00 s", "1.50x", target, met, "")


@pytest.mark.parametrize(("share", "met"), [(0.4, "NO"), (0.5, "yes"), (None, "")])
def test_a_target_may_be_a_share_of_a_copys_rate(share, met):
    result = Result("a", "A", "usual", 8, None, {OURS: 2.0}, copy_share=share, least_copy_share=0.5)
    assert report.cells(result)[4:6] == ("50% of a copy", met)


MACHINE = {"gpu": "Gpu", "cpu": "Chip", "threads": 2, "versions": {"cub": "3.6.0"}}
SUM = Result("sum", "sum", "usual", 1024, "uniform", {OURS: 2e-3, "cub": 1e-3}, target=0.4)
WHOLE = Run("cuda", "2026-01-01", MACHINE, [SUM], "abc1234", is_whole=True, is_finished=True)


@pytest.fixture
def published(tmp_path):
    """Saves some runs and publishes them. Gives the README and the page."""
    (tmp_path / "docs").mkdir()
    large = ["cuda", "cuda-sweep", "cpu", "cpu-sweep", "threads"]
    names = ["headline"], [*large, "cuda-wall", "cuda-jobs", "cpu-wall"]
    for page, blocks in zip(publish.PAGES, names, strict=True):
        text = "".join(f"<!-- generated: {name} -->\nold\n<!-- end -->\n" for name in blocks)
        (tmp_path / page).write_text(f"Top\n{text}Foot\n")

    def published(*runs):
        for number, run in enumerate(runs):
            run.save(tmp_path / f"benchmarks/results/{number}.json")
        publish.publish(tmp_path)
        return [(tmp_path / page).read_text("utf-8") for page in publish.PAGES]

    return published


def test_publishing_keeps_the_prose_and_shows_losses_but_no_targets(published, tmp_path):
    zipf = replace(SUM, kind="sweep", distribution="zipf", seconds={OURS: 4e-3, "cub": 1e-3})
    others = replace(SUM, kind="call"), replace(SUM, kind="start", allowance=1)
    main = replace(WHOLE, results=[replace(SUM, peak_limit_mib=1, peak_mib={OURS: 2}), *others])
    readme, manual = published(main, replace(WHOLE, is_sweep=True, results=[SUM, zipf]))
    for text in readme, manual:
        assert text.startswith("Top\n")
        assert text.endswith("\nFoot\n")
        assert "\nold\n" not in text
        assert "| sum | 2.00 ms | CUB 1.00 ms | 0.50x |" in text
        assert not re.search(r"(?i)target|\bmet\b|miss|at most|0\.4x", text)
    assert "| sum | 0.25x zipf |" in manual
    assert "Commit abc1234" in manual
    assert "0.50x CUB" in (tmp_path / "docs/performance-cuda.svg").read_text("utf-8")


def test_wall_times_lead_the_readme_and_every_cell_is_published(published, tmp_path):
    cells = [
        Result(title, title, "wall", n, seconds=seconds)
        for title, n, seconds in [
            ("a", 1000, {OURS: 1e-5, "torch": 8e-5}),
            ("b", 1000, {OURS: 2e-5, "torch": 1e-5}),
            ("a", 10_000, {OURS: 1e-4, "torch": 3e-4}),
            ("b", 10_000, {"torch": 1e-4}),
        ]
    ]
    job = replace(cells[0], details={OURS: {"routed": {"sort": 2}}})
    on_cpu = replace(cells[0], seconds={OURS: 1e-5, "torch": 8e-5, "numpy": 2e-5})
    readme, manual = published(
        WHOLE,
        replace(WHOLE, device="cuda-wall", results=cells),
        replace(WHOLE, device="cuda-jobs", results=[job]),
        replace(WHOLE, device="cpu-wall", results=[on_cpu]),
    )
    means = "| geometric mean of 2 rows | 2.00x | 3.00x | 2.29x |"
    assert (
        readme.index("](docs/performance-wall.svg)") < readme.index(means) < readme.index("| sum")
    )
    assert "against the fastest of NumPy and PyTorch" in readme
    assert "| a | 8.00x (10.0 µs) | 3.00x (100 µs) |\n| b | 0.50x (20.0 µs) | failed |" in manual
    assert "| a | 2.00x NumPy (10.0 µs) |" in manual
    assert "| a | 80.0 µs | 10.0 µs | 8.00x | 2 sort |" in manual
    assert "3.00x" in (tmp_path / "docs/performance-wall.svg").read_text("utf-8")


def test_a_table_without_a_run_says_so(published, tmp_path, capsys):
    (stale := tmp_path / "docs/performance-cpu.svg").touch()
    readme, manual = published(WHOLE)
    missing = ["GPU sweep", "CPU run", "CPU sweep", "run of the CPU's threads"]
    missing += ["GPU run of wall times", "GPU run of unedited jobs", "CPU run of wall times"]
    for text in manual, capsys.readouterr().out:
        assert re.findall("No (.*) is recorded", text) == missing
    assert "No CPU run is recorded." in readme
    assert not stale.exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ([{"is_finished": False}], "0.json was cut short"),
        ([{"is_whole": False}], "0.json is a run of chosen rows"),
        ([{"commit": None}], "0.json names no commit"),
        ([{"device": "cpu-jobs"}], "0.json has no table"),
        ([{}, {"device": "cuda-wall", "commit": "1111111"}], "but the GPU run is of abc1234"),
        ([{}, {}], "1.json is a second GPU run"),
        ([{}, {"is_sweep": True, "commit": "1111111"}], "1111111, but the GPU run is of abc1234"),
        ([{"device": "cpu"}, {"device": "threads", "commit": "1111111"}], "but the CPU run is of"),
    ],
)
def test_only_whole_runs_of_one_commit_are_published(published, tmp_path, changes, message):
    with pytest.raises(SystemExit, match=message):
        published(*(replace(WHOLE, **each) for each in changes))
    assert all("\nold\n" in (tmp_path / page).read_text() for page in publish.PAGES)


def test_runs_are_published_as_they_are_saved(published, tmp_path, monkeypatch):
    """The CPU's are of another commit than the GPU's, which is allowed."""
    row = replace(NEGATE, name="scan-float32")
    monkeypatch.setattr(cpu, "ROWS", (row, replace(NEGATE, name="other", title="other")))
    monkeypatch.setattr(machines.Cpu, "usual_size", 1024)
    monkeypatch.setattr(first_call, "measure", lambda device: [])

    def saving(name):
        return ["--commit", "f" * 40, "--json", str(tmp_path / "benchmarks/results" / name)]

    assert main(["--device", "cpu", *saving("cpu.json")]) == 0
    assert main(["--device", "cpu", "--sweep", "--sizes", "8,16", *saving("sweep.json.gz")]) == 0
    scaling.main(saving("threads.json"))
    _, manual = published(WHOLE)
    assert manual.count("Commit fffffff,") == 3
    assert "Sizes: 2^3, 2^4." in manual

    for command, arguments in [
        (main, ["--device", "cpu", "other", *saving("cpu.json")]),
        (main, ["--device", "cpu", "--sizes", "8", *saving("cpu.json")]),
        (scaling.main, ["other", *saving("cpu.json")]),
    ]:
        command(arguments)
        with pytest.raises(SystemExit, match="chosen rows"):
            published()


def test_a_run_that_is_interrupted_is_saved_as_unfinished(run, tmp_path, monkeypatch):
    def interrupt(x):
        raise KeyboardInterrupt

    monkeypatch.setattr(cpu, "ROWS", (NEGATE, replace(NEGATE, name="last", ours=interrupt)))
    with pytest.raises(KeyboardInterrupt):
        run()
    assert not Run.load(tmp_path / "run.json").is_finished
    with pytest.raises(KeyboardInterrupt):
        scaling.main(["--size", "8", "--json", str(tmp_path / "threads.json")])
    assert not Run.load(tmp_path / "threads.json").is_finished


def test_a_long_sweep_is_kept_compressed_and_published_by_ranges_of_sizes(tmp_path):
    def result(power, distribution):
        ours = 2.0 if (power, distribution) == (13, "zipf") else 0.5
        seconds = {OURS: ours, "cub": 1.0}
        return Result("a", "A", "sweep", 2**power, distribution, seconds, rival="cub", target=0.9)

    results = [result(power, name) for power in range(10, 17) for name in ("sorted", "zipf")]
    run = replace(WHOLE, is_sweep=True, results=results)
    run.save(path := tmp_path / "benchmarks/results/sweep.json.gz")
    assert path.stat().st_size < 50 * len(results)
    runs = publish.load_runs(tmp_path)
    assert runs == {("cuda", True): run}

    page = publish.rewrite("<!-- generated: cuda-sweep -->\n<!-- end -->", runs)
    assert "Sizes: 2^10, 2^11, 2^12, 2^13, 2^14, 2^15, 2^16. Distributions: sorted, zipf." in page
    assert "| Work | 2^10 to 2^11 | 2^12 to 2^13 | 2^14 to 2^15 | 2^16 |" in page
    assert "| A | 2.00x sorted | 0.50x zipf | 2.00x sorted | 2.00x sorted |" in page


@pytest.mark.parametrize("page", publish.PAGES)
def test_the_published_figures_are_the_recorded_ones(page):
    text = (publish.ROOT / page).read_text("utf-8")
    assert publish.rewrite(text, publish.load_runs(publish.ROOT)) == text


@pytest.mark.parametrize(("table", "shared_bytes"), [(HOPPER, 227 << 10), (PORTABLE, 64 << 10)])
def test_every_shape_of_a_table_can_be_searched(table, shared_bytes):
    found = searches(table, shared_bytes)
    sizes = int | Limits  # at which a route ends, and no shapes
    shapes = {name for name, setting in vars(table).items() if not isinstance(setting, sizes)}
    assert shapes - {search.field for search in found} == set()
    assert len({search.name for search in found}) == len(found)
    for search in found:
        assert {type(each) for each in search.candidates} == {type(search.setting(table))}
        assert search.setting(search.applied(table, search.candidates[0])) == search.candidates[0]


def test_a_cached_cub_needs_neither_headers_nor_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    for version in 300001, 300600:
        (tmp_path / f"{cub.digest()}-sm90-nvcc13.0-cub{version}.so").touch()
    (tmp_path / "stale-sm90-nvcc13.0-cub400000.so").touch()
    (tmp_path / "cub").mkdir()
    (tmp_path / "cub/version.cuh").write_text("#define CUB_VERSION 300001\n")

    assert cub.build(tmp_path, 90, None).name.endswith("cub300600.so")
    assert cub.build(tmp_path, 90, tmp_path).name.endswith("cub300001.so")
    assert cub.build(tmp_path, 80, None) is None
    with pytest.raises(ValueError, match="--cub-include"):
        cub.build(tmp_path, 90, tmp_path / "cub")


@pytest.mark.parametrize("dtype", ["uint32", "int64", "float32"])
def test_the_distributions_are_what_their_names_say(dtype):
    n = 4000
    drawn = {name: keys(name, dtype, n) for name in DISTRIBUTIONS}
    counts = {name: np.unique_counts(x).counts for name, x in drawn.items()}
    bits = drawn["shared-prefix"].view(f"u{np.dtype(dtype).itemsize}")
    *rest, outlier = np.sort(drawn["one-outlier"]).astype(float)
    normal = drawn["normal"].astype(float)

    assert len(drawn) == 9
    assert np.histogram(drawn["uniform"].astype(float), 4)[0].min() > 0.22 * n
    assert 0.66 < np.mean(abs(normal - normal.mean()) < normal.std()) < 0.71
    assert 0.05 < counts["zipf"].max() / n < 0.09  # 1 / (1 + 1/2 + ... + 1/2^20) is 0.069
    assert (len(counts["all-equal"]), len(counts["16-valued"])) == (1, 16)
    assert np.array_equal(drawn["sorted"], np.sort(drawn["uniform"]))
    assert np.array_equal(drawn["reversed"], drawn["sorted"][::-1])
    assert outlier - rest[-1] > 1000 * (rest[-1] - rest[0]) > 0
    assert 0 < (bits ^ bits[0]).max() < 2 ** (4 * bits.itemsize)
    assert np.array_equal(keys("zipf", dtype, n, xp=torch).numpy(), drawn["zipf"])
