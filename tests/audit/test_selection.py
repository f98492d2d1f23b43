"""Which files the lint reads."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.audit.workshop import upsweep
from upsweep.audit.lint.selection import SOURCE_NAME

FILES = {
    *("a.cu", "a.gen.cu", "my file.h", "#odd.cu", "build/_deps/cub/b.cuh", "build/keep.cu"),
    *("src/c.cu", "src/c.gen.cu", "src/c.h", "src/build/d.cu", "src/größe/e.cu", "vendor/f.cu"),
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for name in FILES:
        (path := tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("thrust::sort(a, b);")
    monkeypatch.chdir(tmp_path / "project")


def linted(*arguments):
    result = upsweep("lint", "--json", *arguments)
    assert result.exit_code != 2, result.stderr
    return {each["file"] for each in json.loads(result.stdout)["findings"]}


@pytest.mark.parametrize(
    ("outer", "inner"),
    [
        ("build/", ""),
        ("/build\n*.gen.cu", "!c.gen.cu"),
        ("build/\n!build/keep.cu", ""),
        ("build/**\n!build/keep.cu", ""),
        ("build/*\n!build/keep.cu", ""),
        ("build/**/", ""),
        ("**/_deps\nsrc/**/e.cu", "/c.*"),
        ("*\n!*/\n!*.cu", ""),
        ("build\n*.h\nd.cu", "!build"),
        ("a.cu/\nmy file.h  \n#odd.cu\ngröße", ""),
        ("\\#odd.cu\n!\n[z-a]\nvendor\\\n/\n[a-c].cu", ""),
    ],
)
def test_gitignore_files_leave_out_what_git_does(outer, inner):
    Path(".gitignore").write_text(outer, "utf-8")
    Path("src/.gitignore").write_text(inner)
    without_git = linted(".")
    subprocess.run(["git", "init", "-q"], check=True)
    command = ["git", "ls-files", "-z", "--others", "--exclude-per-directory=.gitignore"]
    kept = FILES.intersection(subprocess.check_output(command, encoding="utf-8").split("\0"))
    assert linted(".") == without_git == kept != FILES
    assert linted("src") == {name for name in kept if name.startswith("src/")}
    assert linted(".", "--no-gitignore") == FILES


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_gitignore_saved_on_windows(encoding):
    Path(".gitignore").write_text("/build/\nsrc\n*.cu\n", encoding, newline="\r\n")
    assert linted(".") == {"my file.h"}


def test_only_the_checkouts_own_gitignore_files_count(monkeypatch):
    Path("../.gitignore").write_text("*")
    Path(".gitignore").write_text("*.gen.cu\nf.cu")
    Path(".git").mkdir()
    Path("vendor/.git").touch()
    monkeypatch.chdir("src")
    assert linted("..") == {f"../{name}" for name in FILES if ".gen." not in name}
    assert linted(".") == {"c.cu", "c.h", "build/d.cu", "größe/e.cu"}


def test_what_is_named_is_read_though_git_ignores_it():
    Path(".gitignore").write_text("build/\n*.gen.cu")
    assert linted("build", "a.gen.cu") == {"build/_deps/cub/b.cuh", "build/keep.cu", "a.gen.cu"}


@pytest.mark.parametrize(
    ("pattern", "left_out"),
    [
        ("vendor", "^vendor/"),
        ("build", "build/"),
        ("./build/", "^build/"),
        ("src/build", "^src/build/"),
        ("*.gen.cu", r"\.gen\."),
        ("./src/*.cu", r"^src/[^/]*\.cu"),
        ("{here}/vendor", "^vendor/"),
    ],
)
def test_exclude_holds_for_folders_and_for_the_files_that_a_hook_names(pattern, left_out):
    option = f"--exclude={pattern.format(here=Path.cwd())}"
    kept = {name for name in FILES if not re.search(left_out, name)}
    assert linted(".", option) == linted(*FILES, option) == kept
    assert linted(*FILES - kept, option) == set()
    assert linted(Path.cwd(), option) == {str(Path(name).absolute()) for name in kept}


def test_a_malformed_exclude_is_named():
    result = upsweep("lint", ".", "--exclude", "[z-a]")
    assert result.exit_code == 2
    assert "[z-a] is not a pattern" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["docs"], ""),
        (["src", "docs", "--write-baseline", "baseline.json"], ""),
        (["vendor", "--exclude", "vendor"], " but for any left out by --exclude"),
        (["build"], " but for any left out by .gitignore"),
    ],
)
def test_a_folder_with_no_source_fails(arguments, cause):
    Path("docs").mkdir()
    Path("docs/index.md").touch()
    Path("build/.gitignore").write_text("*")
    result = upsweep("lint", *arguments)
    assert (result.exit_code, Path("baseline.json").exists()) == (2, False)
    assert f": it holds no C++ or CUDA source{cause}\n" in result.stderr


@pytest.mark.parametrize("file", [".pre-commit-hooks.yaml", "docs/lint.md"])
def test_the_hooks_lint_the_files_that_a_folder_would(file):
    hook = (Path(__file__).parents[2] / file).read_text()
    assert re.search(r"files: '(.*)'", hook)[1] == SOURCE_NAME.pattern
    assert "types_or" not in hook
