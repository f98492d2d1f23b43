import subprocess

import pytest

from tests.audit.workshop import OUT_OF_LINE, audit, make_wheel, upsweep
from upsweep.audit import callgraph

SOURCE = """
extern "C" int puts(const char*);
namespace cub { INLINE int PtxVersion() { STORAGE int cache = own(); return cache; } }
#define KEPT __attribute__((noipa))
KEPT static int helper() { return cub::PtxVersion() + 1; }
KEPT int direct() { return cub::PtxVersion() * 2; }
KEPT int through_private() { return helper() * 3; }
KEPT int through_plt() { return direct() * 5; }
KEPT int tail_call() { return through_plt(); }
KEPT int recursive(int n) { return n ? recursive(n - 1) * recursive(n / 2) : helper(); }
KEPT int unrelated() { return puts("no cache here") + 1; }
KEPT int calls_unrelated() { return unrelated() * 7; }
KEPT auto takes_address() { return &direct; }
"""
REACHING = {"direct()", "through_private()", "through_plt()", "tail_call()", "recursive(int)"}
BUILDS = {
    "O0": (["-O0"], []),
    "O2": (["-O2"], []),
    "out of line": (["-O2", OUT_OF_LINE], []),
    "no PLT": (["-O2", "-fno-plt"], []),
    "IBT PLT": (["-O2", "-fcf-protection=full"], ["-Wl,-z,ibtplt"]),
    "bound now": (["-O2"], ["-Wl,-z,now"]),
    "symbolic functions": (["-O2"], ["-Wl,-Bsymbolic-functions"]),
    "code beside data": (["-O2"], ["-Wl,-z,noseparate-code"]),
    "thread-local": (["-O2", "-DSTORAGE=thread_local"], []),
}


def build(workshop, folder, flags=(), link=()):
    source = f"#ifndef STORAGE\n#define STORAGE static\n#endif\n{SOURCE}"
    library = workshop.library(folder, "a", source, *flags, link=link)
    subprocess.run(["strip", "--strip-all", library], check=True)
    return library


def callers(*arguments):
    [finding] = audit("--callers", *arguments)[1]["findings"]
    return finding["callers"]


@pytest.mark.parametrize("way", BUILDS)
def test_callers_in_stripped_files(workshop, tmp_path, way):
    expected = REACHING | ({"cub::PtxVersion()"} if way == "out of line" else set())
    assert set(callers(build(workshop, tmp_path, *BUILDS[way]))) == expected


def test_the_nearest_lead_and_cubs_own_come_last(workshop, tmp_path):
    found = callers(build(workshop, tmp_path, ["-O2", OUT_OF_LINE]))
    assert (found[0], *found[-2:]) == ("direct()", "tail_call()", "cub::PtxVersion()")


@pytest.mark.parametrize("size", [1, 7, 64])
def test_instructions_that_straddle_chunks(workshop, tmp_path, monkeypatch, size):
    monkeypatch.setattr(callgraph, "CHUNK_BYTES", size)
    assert set(callers(build(workshop, tmp_path, *BUILDS["IBT PLT"]))) == REACHING


def test_callers_are_told_by_library_in_wheels_too(pair, tmp_path):
    wheel = make_wheel(tmp_path / "p-1-any.whl", {"p/b.so": pair[1]})
    [finding] = audit("--callers", pair[0], wheel)[1]["findings"]
    assert [each["callers"] for each in finding["definitions"]] == [["a"], ["b"]]
    text = upsweep("audit", "--callers", pair[0], wheel).stdout
    assert f"in {wheel}/p/b.so\n      reached from:\n        b\n" in text
