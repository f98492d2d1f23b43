"""What is reported, what is passed over, and how it reads."""

import doctest
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import upsweep as package
from tests.audit.workshop import (
    CACHE,
    SHARED_CACHE,
    SPLIT_GUARD,
    WEAK_KERNEL,
    audit,
    make_wheel,
    upsweep,
    verdicts,
)
from upsweep.audit import mangling
from upsweep.audit.linkage import Scopes


def reasons(*arguments):
    return {
        f["name"]: f["reason"] for f in audit("--all", *arguments)[1]["findings"] if f["reason"]
    }


def test_json_holds_the_promised_fields(pair):
    status, report = audit(*pair)
    [finding] = report["findings"]
    assert status == 1
    assert [library["path"] for library in report["libraries"]] == list(map(str, pair))
    assert finding["libraries"] == list(map(str, pair))
    assert (finding["kind"], finding["severity"]) == ("shared-cache", "warning")
    assert (finding["symbol"], finding["name"]) == (CACHE, "cub::PtxVersion()::cache")
    assert finding["callers"] == []
    assert "THRUST_CUB_WRAPPED_NAMESPACE" in finding["remedy"]


def test_text_lists_the_worst_first_and_what_it_cannot_see(workshop, tmp_path):
    rest = [SHARED_CACHE.replace("ENTRY", "x"), WEAK_KERNEL.replace("ENTRY", "y")]
    a = workshop.library(tmp_path, "a", SPLIT_GUARD + "".join(rest), "-fvisibility-inlines-hidden")
    b = workshop.library(tmp_path, "b", SPLIT_GUARD + "".join(rest))
    text = upsweep("audit", a, b).stdout
    titles = [line for line in text.splitlines() if line.startswith(("error", "warning", "note"))]
    assert titles == ["error: split-guard", "warning: shared-cache", "note: interposed-kernel"]
    assert f"in {a} (exports the guard only)" in text
    assert "2 libraries: 1 error, 1 warning, 1 note." in text
    assert "This audit cannot see" in text


@pytest.mark.parametrize(
    ("space", "told"),
    [
        ("CUB_300102_SM_750_800", "CUB 3.1.2 for sm_75 sm_80"),
        ("_V_300200_SM_1200", "CUB 3.2.0 for sm_120"),
        ("CUB_101702_700_860_NS", "CUB 1.17.2 for sm_70 sm_86"),
    ],
)
def test_version_and_architectures_come_from_the_names(workshop, tmp_path, space, told):
    pair = workshop.pair(tmp_path, SHARED_CACHE, f"-DSPACE=cub::{space}")
    assert f"in {pair[0]} ({told})" in upsweep("audit", *pair).stdout


def test_a_shared_wrapper_is_told_to_rename_itself(workshop, tmp_path):
    pair = workshop.pair(tmp_path, SHARED_CACHE, "-DSPACE=at_cuda_detail::cub")
    [finding] = audit(*pair)[1]["findings"]
    assert "unlike at_cuda_detail" in finding["remedy"]


def test_statics_of_different_sizes_are_an_error(workshop, tmp_path):
    source = "inline int table[VALUE]; EXPORT int ENTRY() { return table[0]++; }"
    assert verdicts(audit(*workshop.pair(tmp_path, source))[1]) == {("error", "shared-cache")}


def test_a_lone_hazard_is_a_latent_note(workshop, tmp_path):
    guard, _ = workshop.pair(tmp_path / "guard", SPLIT_GUARD, "-DSPACE=mine")
    cache, _ = workshop.pair(tmp_path / "cache", SHARED_CACHE)
    plain, _ = workshop.pair(tmp_path / "plain", SHARED_CACHE, "-DSPACE=mine")
    for library, expected in (guard, 1), (cache, 1), (plain, 0):
        status, report = audit(library)
        assert status == 0
        assert [(f["severity"], f["kind"]) for f in report["findings"]] == [
            ("note", "latent")
        ] * expected


def test_harmless_statics_are_silent_until_asked_for(workshop, tmp_path):
    source = """
    namespace c10::Dispatcher { INLINE int& singleton() { static int s; return s; } }
    namespace std { INLINE int& table() { static int nul = own(); return nul; } }
    namespace thrust::system { INLINE int& cuda_category() { static int result; return result; } }
    namespace cub { inline const int tag = 7; }
    namespace cub { INLINE int& Sort() { static int __nvtx3_name; return __nvtx3_name; } }
    EXPORT const void* ENTRY() {
        c10::Dispatcher::singleton() = std::table() + thrust::system::cuda_category() + cub::Sort();
        return &cub::tag;
    }
    """
    pair = workshop.pair(tmp_path, source)
    status, report = audit(*pair)
    assert (status, report["findings"]) == (0, [])
    assert reasons(*pair) == {
        "c10::Dispatcher::singleton()::s": "it is PyTorch's, and meant to be shared",
        "std::table()::nul": "it is the C++ standard library's, and the same for every user",
        "thrust::system::cuda_category()::result": "it only names errors",
        "cub::Sort()::__nvtx3_name": "it is a label for profilers",
        "cub::tag": "it is read-only",
    }
    assert "harmless: it is read-only\n  cub::tag\n" in upsweep("audit", "--all", *pair).stdout


@pytest.mark.parametrize(("space", "status"), [("c10", 1), ("std", 1), ("Eigen::fix", 0)])
def test_only_having_no_state_excuses_a_split_guard(workshop, tmp_path, space, status):
    assert audit(*workshop.pair(tmp_path, SPLIT_GUARD, f"-DSPACE={space}"))[0] == status


def test_a_harmless_name_among_template_arguments_excuses_nothing(workshop, tmp_path):
    source = """
    namespace c10 { struct Half; } namespace nvtx3 { struct domain; }
    template <class...> INLINE int get() { static int cache = own(); return cache; }
    EXPORT int ENTRY() { return get<c10::Half, nvtx3::domain>(); }
    """
    assert verdicts(audit(*workshop.pair(tmp_path, source))[1]) == {("warning", "shared-cache")}


@pytest.mark.parametrize("pattern", ["PtxVersion", "cub::*::cache", "cub::PtxVersion()", CACHE])
def test_ignore(pair, pattern):
    assert audit(*pair, "--ignore", pattern)[0] == 0
    assert audit(*pair, "--ignore", pattern + "x")[0] == 1
    assert list(reasons(*pair, "--ignore", pattern).values()) == [f"it matches --ignore {pattern}"]


def test_one_build_may_share_a_cache_packed_or_installed(pair, tmp_path):
    wheel = make_wheel(tmp_path / "p-1-py3-none-any.whl", {"p/a.so": pair[0], "q/b.so": pair[1]})
    shutil.unpack_archive(wheel, tmp_path / "site", "zip")
    (pair[0].parent / "__init__.py").touch()
    for place in wheel, tmp_path / "site", pair[0].parent:
        assert audit(place)[0] == 0
        assert list(reasons(place).values()) == ["they come from one build"]
        assert "--strict" in audit(place)[1]["cannot_see"][-1]
        assert verdicts(audit(place, "--strict")[1]) == {("warning", "shared-cache")}


# What nvcc embeds: a wrapper that points to a container, here of one image without code.
GPU_CODE = """
static const unsigned images[12] = {0xBA55ED50, 16 << 16 | 1, 32, 0, 2, 32, 0, 0, 0, 0, 0, ARCH};
__attribute__((used)) static struct { unsigned magic, version; const void* images; } wrapper = {
    0x466243B1, 1, images};
namespace cub { INLINE int PtxVersion() { static int cache; return cache ?: cache = ARCH; } }
EXPORT int ENTRY() { return cub::PtxVersion(); }
"""
CONSTANT = """
INLINE volatile int& limit() { static volatile int value = ARCH; return value; }
EXPORT int ENTRY() { return limit(); }
"""


@pytest.mark.parametrize(
    ("source", "told"),
    [(GPU_CODE, "different architectures"), (CONSTANT, "initial value differs")],
    ids=["architectures", "initial value"],
)
@pytest.mark.parametrize("second", [80, 90])
def test_one_build_is_no_excuse_where_they_differ(workshop, tmp_path, source, told, second):
    a = workshop.library(tmp_path, "a", source, "-DARCH=80")
    b = workshop.library(tmp_path, "b", source, f"-DARCH={second}")
    (tmp_path / "__init__.py").touch()
    wrong = workshop.load(os.RTLD_NOW, a, b) != {"a": 80, "b": second}
    status, report = audit(tmp_path)
    assert status == wrong == (second != 80)
    assert any(told in finding["problem"] for finding in report["findings"]) == wrong


def test_a_static_librarys_architectures_are_no_difference(workshop, tmp_path):
    extra = workshop.compile(GPU_CODE.partition("namespace")[0], "-DARCH=35")
    a = workshop.library(tmp_path, "a", GPU_CODE, "-DARCH=80")
    b = workshop.library(tmp_path, "b", GPU_CODE, "-DARCH=80", link=[extra])
    (tmp_path / "__init__.py").touch()
    assert workshop.load(os.RTLD_NOW, a, b) == {"a": 80, "b": 80}
    assert audit(tmp_path)[0] == 0


def test_a_split_guard_in_one_build_counts_unless_they_are_alternatives(workshop, tmp_path):
    a, b = workshop.pair(tmp_path / "built", SPLIT_GUARD)
    assert audit(make_wheel(tmp_path / "p-1-any.whl", {"p/a.so": a, "p/cuda/b.so": b}))[0] == 1
    assert audit(make_wheel(tmp_path / "p-2-any.whl", {"p/cpu/a.so": a, "p/cuda/a.so": b}))[0] == 0
    old = make_wheel(tmp_path / "p-3-any.whl", {"p/a.so": a})
    assert audit(old, make_wheel(tmp_path / "p-4-any.whl", {"p/a.so": b}))[0] == 0
    assert audit(old, make_wheel(tmp_path / "q-4-any.whl", {"q/a.so": b}))[0] == 1


PY311, PY312 = (f"cpython-{version}-x86_64-linux-gnu.so" for version in (311, 312))
STAGED = "build/lib.linux-x86_64-cpython-311"


@pytest.mark.parametrize(
    ("one", "other", "status"),
    [
        (f"ext.{PY311}", f"ext.{PY312}", 0),
        (f"pkg/ext.{PY311}", f"pkg/ext.{PY312}", 0),
        (f"ext.{PY311}", "ext.abi3.so", 0),
        (f"ext.{PY311}", f"{STAGED}/ext.{PY311}", 0),
        (f"src/ext.{PY311}", f"build/ext.{PY311}", 0),
        (f"pkg/_C.{PY311}", f"{STAGED}/pkg/_C.{PY311}", 0),
        (f"space/_C.{PY311}", f"{STAGED}/space/_C.{PY311}", 0),
        (f"pkg/_C.{PY311}", f"cmake-build-debug/csrc/_C.{PY311}", 0),
        ("libops.so", "build/libops.so", 0),
        (f"ext.{PY311}", f"other.{PY311}", 1),
        (f"ext.{PY311}", "other.abi3.so", 1),
        (f"ext.{PY311}", f"build/other.{PY311}", 1),
        (f"pkg/_C.{PY311}", f"space/_C.{PY311}", 1),
        (f"pkg/_C.{PY311}", f"{STAGED}/other/_C.{PY311}", 1),
        (f"build/a/_C.{PY311}", f"build/b/_C.{PY311}", 1),
    ],
)
@pytest.mark.parametrize("source", [SHARED_CACHE, SPLIT_GUARD], ids=["cache", "guard"])
def test_builds_of_one_module_never_meet(workshop, tmp_path, source, one, other, status):
    (project := tmp_path / "build/project").joinpath("pkg").mkdir(parents=True)
    (project / "pkg/__init__.py").touch()
    for library, name in zip(workshop.pair(tmp_path, source), (one, other), strict=True):
        os.renames(library, project / name)
    assert audit("--strict", project)[0] == status


def test_a_build_copy_still_meets_a_stranger(workshop, pair, tmp_path):
    clean = workshop.library(tmp_path, "a", SHARED_CACHE, "-fvisibility=hidden")
    os.renames(clean, tmp_path / f"project/_C.{PY311}")
    os.renames(pair[0], fresh := tmp_path / f"project/build/_C.{PY311}")
    wheel = make_wheel(tmp_path / "torch-1-any.whl", {f"torch/_C.{PY311}": pair[1]})
    shutil.unpack_archive(wheel, site := tmp_path / "project/venv", "zip")
    [finding] = audit(tmp_path / "project")[1]["findings"]
    assert finding["libraries"] == [str(fresh), str(site / f"torch/_C.{PY311}")]


def test_a_stranger_is_found_behind_many_libraries_of_one_build(pair, tmp_path):
    many = make_wheel(tmp_path / "p-1-any.whl", {f"p/{n}.so": pair[0] for n in range(20)})
    [finding] = audit(many, pair[1])[1]["findings"]
    assert len(finding["libraries"]) == 21


def test_a_third_library_gives_weak_statics_a_common_scope(workshop, tmp_path):
    pair = workshop.pair(tmp_path, SHARED_CACHE, "-fno-gnu-unique")
    assert verdicts(audit(*pair)[1]) == {("note", "shared-cache")}
    both = workshop.link(tmp_path / "liba-and-b.so", pair, "-shared")
    assert workshop.load(os.RTLD_NOW, both, pair[1]) == {"a": 1, "b": 1}
    assert verdicts(audit(*pair, both)[1]) == {("warning", "shared-cache")}


def test_a_programs_own_static_replaces_a_plugins(workshop, tmp_path):
    _, plugin = workshop.pair(tmp_path, SHARED_CACHE, "-fno-gnu-unique")
    source = (
        "namespace cub { inline int PtxVersion() { static int cache = rand(); return cache; } }"
    )
    compiled = workshop.compile(f'extern "C" int rand(); {source} int early = cub::PtxVersion();')
    host = workshop.program(tmp_path / "host", compiled, "-rdynamic")
    assert workshop.load(os.RTLD_NOW, plugin, host=host) != {"b": 2}
    assert verdicts(audit(host, plugin)[1]) == {("warning", "shared-cache")}


def test_comparisons_grow_linearly_with_the_libraries(pair, tmp_path, monkeypatch):
    meetings, calls = Scopes.meetings, []

    def counted(*arguments):
        for meeting in meetings(*arguments):
            calls.append(meeting)
            yield meeting

    monkeypatch.setattr(Scopes, "meetings", counted)
    counts = []
    for number in 50, 200:
        (folder := tmp_path / str(number)).mkdir()
        for index in range(number):
            shutil.copy(pair[0], folder / f"{index}.so")
        calls.clear()
        assert len(audit(folder)[1]["findings"][0]["libraries"]) == number
        counts.append(len(calls))
    assert counts[1] < 4.5 * counts[0]


RUNTIME = """
#include <locale>
EXPORT int ENTRY() { return std::use_facet<std::numpunct<char>>(std::locale()).decimal_point(); }
"""


def test_a_second_libstdcxx(workshop, tmp_path):
    static = workshop.library(tmp_path, "a", RUNTIME, link=["-static-libstdc++"])
    dynamic = workshop.library(tmp_path, "b", RUNTIME)
    private = workshop.library(
        tmp_path / "private", "a", RUNTIME, link=["-static-libstdc++", "-Wl,--exclude-libs,ALL"]
    )
    system = subprocess.check_output(["g++", "-print-file-name=libstdc++.so"], text=True).strip()
    duplicate = {("warning", "duplicate-runtime")}
    assert verdicts(audit(static)[1]) == {("note", "latent")}
    assert verdicts(audit(static, dynamic)[1]) == duplicate
    assert verdicts(audit(static, system)[1]) == duplicate
    assert verdicts(audit(shutil.copy(system, tmp_path / "bundled.so"), system)[1]) == duplicate
    assert verdicts(audit(private, dynamic, system)[1]) == set()


def test_a_bundled_libstdcxx_meets_the_one_that_other_packages_need(workshop, tmp_path):
    system = subprocess.check_output(["g++", "-print-file-name=libstdc++.so"], text=True).strip()
    user = workshop.library(tmp_path, "b", RUNTIME)
    members = {"p.libs/libstdc++.so.6": Path(system), "p/b.so": user}
    wheel = make_wheel(tmp_path / "p-1-any.whl", members)
    assert verdicts(audit(wheel)[1]) == {("note", "latent")}
    assert verdicts(audit(wheel, user)[1]) == {("warning", "duplicate-runtime")}


def test_nothing_is_loaded(workshop, tmp_path):
    source = f"""
    #include <stdio.h>
    __attribute__((constructor)) static void mark() {{ fopen("{tmp_path}/ran", "w"); }}
    {SHARED_CACHE}
    """
    pair = workshop.pair(tmp_path, source)
    assert audit("--callers", *pair)[0] == 1
    assert upsweep("isolate", pair[0], "-o", tmp_path / "copy.so").exit_code == 0
    assert not (tmp_path / "ran").exists()
    workshop.load(os.RTLD_NOW, *pair)
    assert (tmp_path / "ran").exists()


def test_upsweep_holds_no_host_binary(tmp_path):
    root = Path(package.__file__).parent
    files = [path for path in root.rglob("*") if path.is_file()]
    assert not [path for path in files if path.read_bytes().startswith(b"\x7fELF")]
    with zipfile.ZipFile(wheel := tmp_path / "upsweep-0-py3-none-any.whl", "w") as archive:
        for path in files:
            archive.write(path, path.relative_to(root.parent))
    status, report = audit(wheel)
    assert (status, report["libraries"], report["skipped"]) == (0, [], [])


def test_the_commands_import_little_until_they_run():
    code = "import sys; from upsweep.audit import commands; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pycxxfilt", "rich.progress", "upsweep.audit.elf"} & set(modules)


def test_the_examples_of_mangled_names():
    failed, attempted = doctest.testmod(mangling)
    assert attempted > failed == 0
