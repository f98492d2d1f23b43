"""Each bad input is named in one line, and the rest is still audited."""

import os
import pty
import random
import resource
import shutil
import struct
import subprocess
import sys
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest

from tests.audit.workshop import SHARED_CACHE, audit, make_wheel, upsweep

NOBODY = 65534


def wheel_with(path, library, method=zipfile.ZIP_DEFLATED, **claims):
    with zipfile.ZipFile(path, "w", method) as wheel:
        wheel.writestr("p/a.so", library)
        for field, value in claims.items():
            setattr(wheel.filelist[0], field, value)


def other_machine(path, library):
    path.write_bytes(library[:18] + struct.pack("<H", 21) + library[20:])


def cut_wheel(path, library):
    wheel_with(path, library)
    os.truncate(path, 700)


# The file's name, how to make it from a good library, the reason, and the status from a folder.
BAD = [
    ("cut.so", lambda path, good: path.write_bytes(good[:3000]), "truncated", 2),
    ("header.so", lambda path, good: path.write_bytes(good[:20]), "truncated", 2),
    ("empty.so", lambda path, _: path.touch(), "an empty file", 2),
    ("text.so.1", lambda path, _: path.write_text("hello"), "not an ELF file", 2),
    ("libc.so", lambda path, _: path.write_text("GROUP ( libc.so.6 )"), "a linker script", 1),
    ("power.so", other_machine, "a machine other than", 1),
    ("loop.so", lambda path, _: path.symlink_to(path.name), "symlink loop", 2),
    ("dangling.so", lambda path, _: path.symlink_to("nowhere"), "no such file", 2),
    ("pipe.so", lambda path, _: os.mkfifo(path), "not a regular file", 2),
    ("pipe.whl", lambda path, _: os.mkfifo(path), "not a regular file", 2),
    ("cut.whl", cut_wheel, "corrupt wheel", 2),
    ("crc.whl", lambda path, good: wheel_with(path, good, CRC=1), "Bad CRC", 2),
    ("huge.whl", lambda path, good: wheel_with(path, good, file_size=(8 << 30) + 1), "8 GiB", 2),
    ("liar.whl", lambda path, good: wheel_with(path, good, file_size=100), "corrupt wheel", 2),
    ("locked.whl", lambda path, good: wheel_with(path, good, flag_bits=1), "encrypted", 2),
    ("bzip.whl", lambda path, good: wheel_with(path, good, zipfile.ZIP_BZIP2), "deflate", 2),
]


@pytest.mark.parametrize(("name", "make", "why", "in_folder"), BAD, ids=[bad[0] for bad in BAD])
def test_named_in_one_line(pair, name, make, why, in_folder):
    make(bad := pair[0].with_name(name), pair[0].read_bytes())
    for paths, status in ([bad, *pair], 2), ([bad.parent], in_folder):
        result = upsweep("audit", *paths)
        [line] = result.stderr.splitlines()
        assert str(bad) in line
        assert why in line
        assert "warning: shared-cache" in result.stdout
        assert result.exit_code == status


def test_links_lead_to_each_library_once(pair):
    folder = pair[0].parent
    (folder / "liba.so.1").symlink_to("liba.so")
    (folder / "again").symlink_to(".")
    status, report = audit(folder, pair[0])
    assert (status, len(report["libraries"])) == (1, 2)
    assert [(s["path"], s["reason"]) for s in report["skipped"]] == [
        (str(folder / "again"), "a symlink loop")
    ]


def test_files_and_folders_without_permission(pair):
    audit(*pair)  # imports everything while that is still allowed
    with tempfile.TemporaryDirectory() as name:
        folder = Path(shutil.copytree(pair[0].parent, name, dirs_exist_ok=True))
        folder.chmod(0o755)
        (folder / "secret.so").touch(0)
        (folder / "vault").mkdir(0)
        user = os.geteuid()
        os.seteuid(user or NOBODY)
        try:
            status, report = audit(folder, folder / "vault/inner.so")
        finally:
            os.seteuid(user)
    assert (status, len(report["findings"])) == (2, 1)
    assert {Path(each["path"]).name: each["reason"] for each in report["skipped"]} == dict.fromkeys(
        ["secret.so", "vault", "inner.so"], "permission denied"
    )


def test_a_members_name_is_never_a_path(pair, tmp_path, monkeypatch):
    (scratch := tmp_path / "deep/scratch").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.chdir(scratch)
    members = {"../escaped.so": pair[0], f"{tmp_path}/absolute.so": pair[0]}
    wheel = make_wheel(tmp_path / "p-1-any.whl", members)
    before = set(tmp_path.rglob("*"))
    assert len(audit("--callers", wheel)[1]["libraries"]) == 2
    assert set(tmp_path.rglob("*")) == before


def test_mutated_wheels_give_no_traceback(pair, tmp_path):
    wheel = make_wheel(tmp_path / "p-1-any.whl", {"p/b.so": pair[1], "p/x.py": b"x = 1"})
    data, statuses = wheel.read_bytes(), set()
    for seed in range(150):
        rng, mutant = random.Random(seed), bytearray(data)
        for _ in range(rng.randint(1, 3)):
            # The headers are at the two ends.
            mutant[rng.randrange(-260, 60)] = rng.choice([0, 255, rng.randrange(256)])
        wheel.write_bytes(mutant)
        statuses.add(audit(wheel, pair[0])[0])
        assert upsweep("isolate", wheel, "-o", tmp_path / "copy.whl").exit_code in (0, 2)
    assert {1, 2} <= statuses


def test_more_wheels_than_open_files(pair, tmp_path):
    for number in range(60):
        make_wheel(tmp_path / f"p{number}-1-any.whl", {"p/b.so": pair[1]})
    in_use = len(list(Path("/proc/self/fd").iterdir()))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (in_use + 30, limits[1]))
    try:
        status, report = audit(*tmp_path.glob("*.whl"))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert (status, len(report["libraries"])) == (1, 60)


@pytest.mark.parametrize("depth", [16, 26])
def test_a_name_that_doubles_with_each_template_stays_mangled(workshop, tmp_path, depth):
    source = f"""
    template <class A, class B> struct Pair {{}};
    template <int N> struct Tree {{
        using Half = typename Tree<N - 1>::Is;
        using Is = Pair<Half, Half>;
    }};
    template <> struct Tree<0> {{ using Is = int; }};
    template <class T> int& get() {{ static int cache; return cache; }}
    EXPORT int ENTRY() {{ return ++get<Tree<{depth}>::Is>() + ++get<long>(); }}
    """
    long, short = audit(*workshop.pair(tmp_path, source))[1]["findings"]
    assert long["name"] == long["symbol"]
    assert short["name"] == "int& get<long>()::cache"


def test_names_are_demangled_where_no_process_can_be_started(pair):
    code = "import sys; sys.executable = '/absent'; from upsweep.cli import main; main()"
    command = [sys.executable, "-c", code, "audit", *pair]
    result = subprocess.run(command, capture_output=True, text=True)
    assert "cub::PtxVersion()::cache" in result.stdout
    assert not result.stderr


def on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-c", "from upsweep.cli import main; main()", *arguments]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        output = b""
        with suppress(OSError):  # how a terminal says that its other end has closed
            while chunk := os.read(ours, 4096):
                output += chunk
    os.close(ours)
    return output.decode()


def test_a_terminal_gets_a_progress_bar_and_names_as_plain_text(workshop, tmp_path):
    folder = tmp_path / os.fsdecode(b"[blink]\x1b]0;title\x07\n\xff\xe2\x80\xae")
    for library in workshop.pair(tmp_path / "built", SHARED_CACHE, "-DSPACE=abcdefghij"):
        library.write_bytes(library.read_bytes().replace(b"abcdefghij", b"\x1b[5m[/red]"))
    (tmp_path / "built").rename(folder)
    (folder / "empty.so").touch()
    output = on_a_terminal("audit", "--callers", folder)
    assert "Reading" in output
    assert r"\x1b[5m[/red]::PtxVersion()::cache" in output
    assert output.count(r"[blink]\x1b]0;title\x07\n\udcff\u202e/") == 3
    assert not any(raw in output for raw in ("\x1b[5m", "\x1b]0", "\x07", "\u202e"))
    assert "Reading" not in upsweep("audit", folder).output


def test_a_folder_with_no_library_fails(pair, tmp_path):
    (empty := tmp_path / "empty/below").mkdir(parents=True)
    (scripts := tmp_path / "scripts").mkdir()
    (scripts / "libc.so").write_text("GROUP ( libc.so.6 )")
    copy = tmp_path / "copy.so"
    for folder in empty.parent, scripts:
        isolate = ["isolate", pair[0], "-o", copy, "--against"]
        for command in ["audit"], ["audit", pair[0]], isolate:
            result = upsweep(*command, folder)
            assert result.exit_code == 2
            assert f"cannot read {folder}: it holds no shared library or wheel" in result.stderr
    assert not copy.exists()
    assert audit(pair[0].parent, pair[0].parent, *pair)[0] == 1


def test_no_input_is_a_usage_error():
    assert upsweep("audit").exit_code == 2
