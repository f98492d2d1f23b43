"""The libraries that a given one loads: the audit must find those that the dynamic linker does."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.audit.workshop import SHARED_CACHE, audit, make_wheel, upsweep
from upsweep.audit import loader
from upsweep.audit.elf import X86_64

# Answers 10 x its own PTX version + its dependency's, which is 12 if they share nothing.
EXTENSION = f"""{SHARED_CACHE.replace("ENTRY", "mine")}
EXPORT int b();
EXPORT int ENTRY() {{ int first = mine(); return 10 * first + b(); }}
"""
RPATH, RUNPATH = "-Wl,--disable-new-dtags,-rpath,", "-Wl,--enable-new-dtags,-rpath,"
SONAME = ["-Wl,-soname,libb.so"]


@pytest.fixture
def dependency(workshop, tmp_path, monkeypatch):
    """`sharing/libb.so` exports its cache, and `private/libb.so` does not."""
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    monkeypatch.chdir(tmp_path)
    workshop.library(tmp_path / "private", "b", SHARED_CACHE, "-fvisibility=hidden", link=SONAME)
    return workshop.library(tmp_path / "sharing", "b", SHARED_CACHE, link=SONAME)


def assert_agrees(workshop, extension, expected):
    status, report = audit(extension)
    if expected is None:
        with pytest.raises(subprocess.CalledProcessError):
            workshop.load(os.RTLD_NOW, extension)
    else:
        assert workshop.load(os.RTLD_NOW, extension) == {"a": expected}
    assert status == (expected == 11)
    assert [each["path"] for each in report["skipped"]] == ([] if expected else ["libb.so"])


@pytest.mark.parametrize(
    ("link", "library_path", "expected"),
    [
        (f"{RUNPATH}$ORIGIN/../sharing", "", 11),
        (f"{RUNPATH}/absent:${{ORIGIN}}/../private:$ORIGIN/../sharing", "", 12),
        (f"{RUNPATH}$ORIGIN/../foreign:$ORIGIN/../sharing", "", 11),
        (f"{RUNPATH}$ORIGIN/../sharing", "private", 12),
        (f"{RUNPATH}$ORIGIN/../private", "absent;sharing", 11),
        (f"{RPATH}$ORIGIN/../sharing", "private", 11),
        (f"{RPATH}$ORIGIN/../private", "sharing", 12),
        (f"{RPATH}/absent", "sharing", 11),
        (f"{RUNPATH}$ORIGIN", "", None),
    ],
)
def test_the_order_of_the_search(
    workshop, tmp_path, monkeypatch, dependency, link, library_path, expected
):
    foreign = bytearray(Path("private/libb.so").read_bytes())
    foreign[18] = 183 if foreign[18] == 62 else 62
    Path("foreign").mkdir()
    Path("foreign/libb.so").write_bytes(foreign)
    extension = workshop.library(tmp_path / "ext", "a", EXTENSION, link=[dependency, link])
    monkeypatch.setenv("LD_LIBRARY_PATH", library_path)
    assert_agrees(workshop, extension, expected)


@pytest.mark.parametrize(("kind", "expected"), [(RPATH, 11), (RUNPATH, None)])
def test_only_an_rpath_serves_dependencies_too(workshop, tmp_path, dependency, kind, expected):
    flags = ["-shared", "-nodefaultlibs", "-Wl,-soname,libmiddle.so"]
    middle = workshop.link(tmp_path / "sharing/libmiddle.so", [dependency], *flags)
    link = [middle, f"{kind}$ORIGIN/../sharing"]
    assert_agrees(workshop, workshop.library(tmp_path / "ext", "a", EXTENSION, link=link), expected)


def test_the_systems_cache_reads_as_ldconfig_prints_it():
    ldconfig = shutil.which("ldconfig", path=f"/sbin:/usr/sbin:{os.environ['PATH']}")
    entries = re.findall(
        r"\t(\S+) .* => (.*)", subprocess.check_output([ldconfig, "-p"], text=True)
    )
    assert entries
    for name, path in entries:
        assert Path(path) in loader.system_paths(name, X86_64)


def test_the_systems_libraries_are_followed_but_for_its_runtime(workshop, tmp_path):
    library = workshop.library(tmp_path, "a", SHARED_CACHE, link=["-lgomp", "-lstdc++", "-lc"])
    [path] = re.findall(r"libgomp.* => (\S+)", subprocess.check_output(["ldd", library], text=True))
    _, report = audit(library)
    [_, found] = report["libraries"]
    assert (Path(found["path"]).resolve(), report["skipped"]) == (Path(path).resolve(), [])


def test_one_that_is_not_found_is_named_unless_it_is_given(workshop, tmp_path, dependency):
    extension = workshop.library(tmp_path / "ext", "a", EXTENSION, link=[dependency, "-lstdc++"])
    result = upsweep("audit", extension)
    assert result.stderr == f"skipped libb.so: not found, but needed by {extension}\n"
    assert result.exit_code == 0
    wheel = make_wheel(tmp_path / "p-1-any.whl", {"p/liba.so": extension, "p/libb.so": dependency})
    assert audit(extension, dependency)[1]["skipped"] == audit(wheel)[1]["skipped"] == []


def test_a_wheels_member_finds_one_outside(workshop, tmp_path, monkeypatch, dependency):
    extension = workshop.library(tmp_path / "ext", "a", EXTENSION, link=[dependency])
    monkeypatch.setenv("LD_LIBRARY_PATH", "sharing")
    assert audit(make_wheel(tmp_path / "p-1-any.whl", {"p/liba.so": extension}))[0] == 1


def test_a_damaged_one_fails_the_audit(workshop, tmp_path, dependency):
    link = [dependency, f"{RUNPATH}{dependency.parent}"]
    extension = workshop.library(tmp_path / "ext", "a", EXTENSION, link=link)
    os.truncate(dependency, 3000)
    status, report = audit(extension)
    assert (status, [each["path"] for each in report["skipped"]]) == (2, [str(dependency)])


def test_a_dependencys_own_notes_are_left_out(workshop, tmp_path, dependency):
    link = [dependency, f"{RUNPATH}{dependency.parent}"]
    extension = workshop.library(tmp_path / "ext", "a", EXTENSION, "-fvisibility=hidden", link=link)
    _, report = audit(extension)
    assert (len(report["libraries"]), report["findings"]) == (2, [])
