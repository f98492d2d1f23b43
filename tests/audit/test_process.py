"""`--pid`, on processes that these tests start."""

import os
import subprocess
from contextlib import contextmanager

import pytest

from tests.audit.workshop import (
    GLOBAL_BINDING,
    SHARED_CACHE,
    SPLIT_GUARD,
    WEAK_KERNEL,
    audit,
    failing,
    upsweep,
)


@contextmanager
def running(command, **options):
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options
    ) as child:
        assert b"=" in child.stdout.readline()
        yield child.pid


def owners(finding):
    return {each["library"]: each["owners"] for each in finding["definitions"]}


@pytest.mark.parametrize("first", [0, 1])
def test_the_first_library_loaded_owns_the_cache(workshop, pair, first):
    with running(workshop.command(os.RTLD_NOW, pair[first], pair[1 - first])) as pid:
        status, report = audit("--pid", pid)
        text = upsweep("audit", "--pid", pid).stdout
    [finding] = report["findings"]
    owner = str(pair[first])
    assert "has yet to load" in report["cannot_see"][0]
    assert (status, report["skipped"]) == (1, [])
    assert owners(finding) == {str(each): {"guard": owner, "data": owner} for each in pair}
    assert f"{pair[1 - first]} (guard owned by {owner}; data owned by {owner})" in text


def test_a_split_guard_has_two_owners(workshop, tmp_path):
    a, b = workshop.pair(tmp_path / "with space", SPLIT_GUARD)
    with running(workshop.command(os.RTLD_NOW, a, b)) as pid:
        [finding] = audit("--pid", pid)[1]["findings"]
    assert finding["kind"] == "split-guard"
    assert owners(finding)[str(b)] == {"guard": str(a), "data": str(b)}


@pytest.mark.parametrize("binding", [os.RTLD_NOW, os.RTLD_LAZY])
@pytest.mark.parametrize("source", [SHARED_CACHE, WEAK_KERNEL], ids=["static", "kernel"])
def test_the_real_scope_decides_weak_symbols(workshop, tmp_path, source, binding):
    pair = workshop.pair(tmp_path, source, "-fno-gnu-unique")
    for scope, status in (os.RTLD_LOCAL, 0), (os.RTLD_GLOBAL, 1):
        with running(workshop.command(binding | scope, *pair)) as pid:
            assert audit("--pid", pid)[0] == status


@pytest.mark.parametrize("way", GLOBAL_BINDING)
def test_the_real_scope_decides_global_symbols(workshop, tmp_path, way):
    flags, link = GLOBAL_BINDING[way]
    pair = [workshop.library(tmp_path, entry, SHARED_CACHE, *flags, link=link) for entry in "ab"]
    for scope, status, b in (os.RTLD_LOCAL, 0, 2), (os.RTLD_GLOBAL, 1, 1):
        assert workshop.load(os.RTLD_NOW | scope, *pair) == {"a": 1, "b": b}
        with running(workshop.command(os.RTLD_NOW | scope, *pair)) as pid:
            assert audit("--pid", pid)[0] == status


@pytest.mark.parametrize("storage", ["static", "thread_local"])
@pytest.mark.parametrize("space", ["cub", "mine"])
def test_what_one_packages_modules_share_is_reported(workshop, tmp_path, space, storage):
    pair = workshop.pair(tmp_path, SHARED_CACHE.replace("static", storage), f"-DSPACE={space}")
    (tmp_path / "__init__.py").touch()
    assert workshop.load(os.RTLD_NOW, *pair) == {"a": 1, "b": 1}
    with running(workshop.command(os.RTLD_NOW, *pair)) as pid:
        status, report = audit("--pid", pid)
    assert (status, sorted(failing(report)[0]["libraries"])) == (1, list(map(str, pair)))


@pytest.mark.parametrize(("space", "status"), [("cub", 1), ("mine", 0)])
def test_a_packages_library_may_share_its_own_singleton(workshop, tmp_path, space, status):
    core = workshop.library(tmp_path, "a", SHARED_CACHE, f"-DSPACE={space}")
    module = workshop.library(tmp_path, "b", SHARED_CACHE, f"-DSPACE={space}", link=[core])
    (tmp_path / "__init__.py").touch()
    with running(workshop.command(os.RTLD_NOW, module)) as pid:
        assert audit("--pid", pid)[0] == status
        assert audit("--pid", pid, "--strict")[0] == 1


def test_a_plain_mapping_of_a_library_is_not_a_loaded_one(workshop, pair, tmp_path):
    source = """
    #include <fcntl.h>
    #include <stdlib.h>
    #include <sys/mman.h>
    static void* map(const char* name) {
        return mmap(0, 8192, PROT_READ, MAP_PRIVATE, open(getenv(name), 0), 0);
    }
    void* mapped[] = {map("A"), map("B")};
    """
    host = workshop.program(tmp_path / "host", workshop.compile(source))
    command = workshop.command(os.RTLD_NOW, pair[0], host=host)
    with running(command, env={"A": pair[0], "B": pair[1]}) as pid:
        status, report = audit("--pid", pid)
    [finding] = report["findings"]
    assert (status, failing(report)) == (0, [])
    assert owners(finding) == {str(pair[0]): {"guard": str(pair[0]), "data": str(pair[0])}}


def test_a_library_replaced_on_disk_is_not_mistaken_for_the_loaded_one(workshop, pair):
    with running(workshop.command(os.RTLD_NOW, *pair)) as pid:
        pair[1].unlink()
        pair[1].write_text("something else")
        status, report = audit("--pid", pid)
    # Only a privileged user can still open the deleted file.
    named = report["findings"][0]["libraries"] if status == 1 else [report["skipped"][0]["path"]]
    assert f"{pair[1]} (deleted)" in named


def test_a_process_that_has_gone(workshop, pair):
    with running(workshop.command(os.RTLD_NOW, *pair)) as pid:
        pass
    result = upsweep("audit", "--pid", pid)
    assert (result.exit_code, result.stderr) == (2, f"cannot read process {pid}: no such process\n")
