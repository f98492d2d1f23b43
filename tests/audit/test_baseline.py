"""The lint's baseline: what it excuses, and what has gone stale."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

from tests.audit.workshop import lint, upsweep

SORT = "thrust::sort"
OLD = "void f() {\nthrust::sort(a, b);\n}\nvoid g() {\nthrust::reduce(c, d);\n}\n"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("src").mkdir()
    Path("src/a.cu").write_text(OLD)
    assert lint("src", "--write-baseline", "baseline.json") == (0, [])
    return Path("src/a.cu")


@pytest.mark.parametrize(
    ("source", "new"),
    [
        ("\n\n// moved\n" + OLD, []),
        ("void g() { thrust::reduce(\n c,d ); } void f() { thrust::sort(a, b); }", []),
        (OLD.replace("(a, b)", "(first, last)"), []),
        (OLD.replace("f()", "renamed()"), []),
        ("", []),
        (OLD.replace("f() {", "f() {\nthrust::sort(x, y);"), [(2, SORT)]),
        (OLD + "void h() { thrust::sort(a, b); }", [(7, SORT)]),
        ("void h() { thrust::sort(a, b); }\n" + OLD, [(1, SORT)]),
        ("void h() { thrust::sort(x, y); }", [(1, SORT)]),
        (OLD.replace("sort", "stable_sort"), [(2, "thrust::stable_sort")]),
    ],
)
def test_only_new_uses_fail(project, source, new):
    project.write_text(source)
    assert lint("src", "--baseline", "baseline.json") == (int(bool(new)), new)


def test_a_call_may_move_to_another_file_but_not_be_copied(project):
    Path("src/b.cu").write_text(OLD)
    assert lint("src/b.cu", "--baseline", "baseline.json")[0] == 1
    assert lint("src", "--baseline", "baseline.json")[0] == 1
    project.unlink()
    assert lint("src/b.cu", "--baseline", "baseline.json")[0] == 0


def test_the_baseline_holds_from_any_folder(project, monkeypatch):
    project.write_text(OLD.replace("(a, b)", "(x, y)"))
    monkeypatch.chdir("src")
    assert lint("a.cu", "--baseline", "../baseline.json") == (0, [])


def test_the_stored_format(project):
    assert json.loads(Path("baseline.json").read_text()) == {
        "version": 1,
        "uses": [
            {"file": "src/a.cu", "name": "thrust::reduce", "function": "g", "arguments": "(c, d)"},
            {"file": "src/a.cu", "name": "thrust::sort", "function": "f", "arguments": "(a, b)"},
        ],
    }


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("int main() {}", "not a lint baseline"),
        ("[]", "not a lint baseline"),
        ('{"version": 1, "uses": [{"file": 3}]}', "use 1 should hold"),
        ('{"version": "1", "uses": []}', "has version '1'"),
        ('{"version": 2, "uses": []}', "has version 2"),
    ],
)
@pytest.mark.parametrize("option", ["--baseline", "--write-baseline"])
def test_another_file_is_neither_read_as_a_baseline_nor_overwritten(project, text, why, option):
    Path("other").write_text(text)
    result = upsweep("lint", "src", option, "other")
    assert (result.exit_code, Path("other").read_text()) == (2, text)
    assert why in result.stderr


def test_unreadable_source_is_named_and_leaves_the_baseline_alone(project):
    before = Path("baseline.json").read_text()
    Path("src/object.h").write_bytes(b"\x7fELF\x02\x01\x01\0\0\0")
    result = upsweep("lint", "src", "absent.cu", "--write-baseline", "baseline.json")
    assert result.stderr.splitlines()[:2] == [
        "cannot read src/object.h: not a text file",
        "cannot read absent.cu: no such file or directory",
    ]
    assert (result.exit_code, Path("baseline.json").read_text()) == (2, before)
    assert "src/a.cu:2:1" in result.stdout


def stale(*arguments):
    report = json.loads(upsweep("lint", "--json", "--baseline=baseline.json", *arguments).stdout)
    return [entry["name"] for entry in report["stale"]]


@pytest.mark.parametrize("path", ["src", "src/a.cu"])
def test_the_printed_command_prunes_so_that_a_use_cannot_return(project, path):
    project.write_text(OLD.replace("thrust::sort(a, b);", ""))
    odd = Path("-it's $(here)")
    odd.mkdir()
    (odd / "b.cu").touch()
    (odd / "left out.cu").write_text("void f() { thrust::unique(a, b); }")
    result = upsweep("lint", "--baseline", "baseline.json", "--exclude", "left *", "--", path, odd)
    entry, _, advice = result.stdout.splitlines()
    assert entry == "baseline.json: stale: thrust::sort(a, b), from f in src/a.cu"
    assert result.exit_code == 0

    pruned = upsweep(*shlex.split(advice.partition("To prune: upsweep ")[2]))
    assert (pruned.exit_code, stale("src")) == (0, [])
    assert "Pruned 1 stale entry from baseline.json." in pruned.stdout
    Path("src/b.cu").write_text("void h() { thrust::sort(a, b); }")
    assert lint("src", "--baseline", "baseline.json") == (1, [(1, SORT)])


def test_pruning_accepts_no_new_use(project):
    project.write_text(OLD.replace("sort", "unique"))
    for _ in range(2):
        assert lint("src", "--baseline", "baseline.json", "--prune") == (1, [(2, "thrust::unique")])
    assert "sort" not in Path("baseline.json").read_text()
    assert upsweep("lint", "src", "--prune").exit_code == 2


def test_a_use_that_was_not_looked_for_is_not_stale(project):
    Path("tests").mkdir()
    Path("tests/t.cu").touch()
    assert stale("tests") == stale("tests/t.cu") == []
    project.rename("src/b.cu")
    assert stale("tests") == stale("tests/t.cu") == stale("src") == []
    project.touch()
    assert stale("src/a.cu") == []
    Path("src/b.cu").write_bytes(b"\x7fELF\0")
    before = Path("baseline.json").read_text()
    assert (stale("src", "--prune"), Path("baseline.json").read_text()) == ([], before)
    Path("src/b.cu").unlink()
    assert stale("src/a.cu") == stale("src") == ["thrust::reduce", SORT]


def test_an_entry_is_printed_as_text(project):
    entry = {"file": "src/\0", "name": "\x1b[2J", "function": "", "arguments": ""}
    Path("baseline.json").write_text(json.dumps({"version": 1, "uses": [entry]}))
    printed = upsweep("lint", "src", "--baseline", "baseline.json").stdout
    assert r"stale: \x1b[2J, from src/\x00" in printed


def test_the_entry_of_a_suppressed_use_excuses_no_other(project):
    project.write_text(
        OLD.replace("(a, b);", "(a, b);  // upsweep: ignore rare\nthrust::sort(x, y);")
    )
    assert lint("src", "--baseline", "baseline.json") == (1, [(3, SORT)])
    assert stale("src") == [SORT]


def test_a_baseline_written_by_release_0_1_passes_unedited(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("baseline_0.1"), tmp_path / "p"))
    Path(".gitignore").write_text("fetched/\n")
    before = Path("baseline.json").read_bytes()
    result = upsweep("lint", ".", "--baseline", "baseline.json", "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["findings"], report["in_baseline"]) == (0, [], 5)
    assert [entry["arguments"] for entry in report["stale"]] == ["(thrust::seq, a, b)"]
    assert lint("src/order.cu", "fetched", "--baseline", "baseline.json") == (0, [])
    assert Path("baseline.json").read_bytes() == before
