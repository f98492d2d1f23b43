import os
import shutil
import signal
import subprocess
import sys
import zipfile

import pytest

from tests.audit.workshop import (
    GLOBAL_BINDING,
    OUT_OF_LINE,
    RIGHT,
    SHARED_CACHE,
    SPLIT_GUARD,
    assert_record_is_true,
    audit,
    make_wheel,
    upsweep,
)

LOCAL, GLOBAL = os.RTLD_NOW, os.RTLD_NOW | os.RTLD_GLOBAL
THREAD_LOCAL = SHARED_CACHE.replace("static", "thread_local")


def isolate(original, *options):
    """The copy, beside the original under the same name, and what the command printed."""
    copy = original.parent / "isolated" / original.name
    copy.parent.mkdir(exist_ok=True)
    before = original.read_bytes()
    result = upsweep("isolate", original, "-o", copy, *options)
    assert result.exit_code == 0, result.output
    assert original.read_bytes() == before
    return copy, " ".join(result.stdout.split())


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("space", ["cub", "anything"])
@pytest.mark.parametrize(
    "source", [SHARED_CACHE, SPLIT_GUARD, THREAD_LOCAL], ids=["cache", "guard", "thread-local"]
)
def test_isolating_either_side_gives_right_values(workshop, tmp_path, source, space, side):
    pair = list(workshop.pair(tmp_path, source, f"-DSPACE={space}"))
    assert workshop.load(LOCAL, *pair) != RIGHT
    against = [] if space == "cub" else ["--against", pair[1 - side]]
    pair[side], said = isolate(pair[side], *against)
    for flags in LOCAL, GLOBAL:
        assert workshop.load(flags, *pair) == workshop.load(flags, *pair[::-1]) == RIGHT
    assert audit("--global-scope", *pair)[0] == 0
    assert "1 static hidden" in said
    assert "not enough" not in said


@pytest.mark.parametrize("way", GLOBAL_BINDING)
def test_statics_bound_as_global_are_hidden_too(workshop, tmp_path, way):
    flags, link = GLOBAL_BINDING[way]
    a, b = (workshop.library(tmp_path, entry, SHARED_CACHE, *flags, link=link) for entry in "ab")
    assert workshop.load(GLOBAL, a, b) == {"a": 1, "b": 1}
    assert workshop.load(GLOBAL, a, isolate(b)[0]) == RIGHT


def test_needing_the_system_libraries_does_not_hold_a_static_back(workshop, tmp_path):
    a, b = workshop.pair(tmp_path, f"#include <new>\n{SHARED_CACHE}", "-DSPACE=anything")
    assert b"libstdc++.so.6" in b.read_bytes()
    assert workshop.load(LOCAL, a, isolate(b, "--against", a)[0]) == RIGHT


def test_only_two_bytes_change_and_a_second_pass_changes_none(pair):
    pair[0].chmod(0o750)
    once, _ = isolate(pair[0])
    twice, said = isolate(once)
    assert sum(a != b for a, b in zip(pair[0].read_bytes(), once.read_bytes(), strict=True)) == 2
    assert once.stat().st_mode == pair[0].stat().st_mode
    assert twice.read_bytes() == once.read_bytes()
    assert "nothing hidden" in said


@pytest.mark.parametrize(
    ("source", "flags", "culprit"),
    [
        (SHARED_CACHE, [OUT_OF_LINE], "mine::PtxVersion()"),
        (
            SHARED_CACHE.replace("ENTRY", "unused")
            + "__attribute__((noipa)) inline int outer() { return mine::PtxVersion(); }"
            + "EXPORT int ENTRY() { return outer(); }",
            [],
            "outer()",
        ),
    ],
    ids=["accessor", "caller"],
)
@pytest.mark.parametrize("lto", [[], ["-flto"]], ids=["", "lto"])
def test_it_says_when_the_patch_is_not_enough(workshop, tmp_path, source, flags, culprit, lto):
    a, b = workshop.pair(tmp_path, source, "-DSPACE=mine", *flags, *lto)
    copy, said = isolate(b, "--hide", "cache")
    assert workshop.load(LOCAL, a, copy) == RIGHT
    assert workshop.load(GLOBAL, a, copy) != RIGHT
    assert "not enough in a common lookup scope" in said
    assert f"cure that too. {culprit}" in said


def test_a_dependencys_singleton_is_hidden_only_on_request(workshop, tmp_path):
    a = workshop.library(tmp_path, "a", SHARED_CACHE, "-DSPACE=framework")
    b = workshop.library(tmp_path, "b", SHARED_CACHE, "-DSPACE=framework", link=[a])
    for options in [], ["--against", a]:
        copy, said = isolate(b, *options)
        assert copy.read_bytes() == b.read_bytes()
        assert "may be meant to be shared" in said
    copy, _ = isolate(b, "--hide", "framework::*::cache")
    assert workshop.load(LOCAL, a, copy) == RIGHT


REGISTRY = "struct Registry { static INLINE int& get() { static int r; return r; } };"
# The plugin registers itself as it is loaded. Each answers 10 x registrations + its PTX version.
CORE = f"""{REGISTRY} {SHARED_CACHE.replace("ENTRY", "unused")}
EXPORT int ENTRY() {{ return 10 * Registry::get() + cub::PtxVersion(); }}
"""
PLUGIN = f"{CORE} static int registered = ++Registry::get();"


@pytest.mark.parametrize("against", ["nothing", "plugin", "plugin and stranger", "installed"])
def test_a_plugins_registrations_survive(workshop, tmp_path, against):
    core = workshop.library(tmp_path, "a", CORE, link=["-Wl,-soname,liba.so"])
    plugin = workshop.library(tmp_path / "plugin", "b", PLUGIN, link=[core, "-Wl,-rpath,$ORIGIN"])
    if against == "installed":
        shutil.copy(core, plugin.with_name("liba.so"))
    others = [] if against == "nothing" else [plugin]
    others += [workshop.library(tmp_path / "other", "b", CORE)] if "stranger" in against else []
    assert workshop.load(LOCAL, core, plugin) == {"a": 11, "b": 11}
    copy, said = isolate(core, *(f"--against={other}" for other in others))
    assert workshop.load(LOCAL, copy, plugin) == {"a": 11, "b": 12}
    assert "hid cub::PtxVersion()::cache Left exported" in said
    assert "Registry::get()::r" in said
    copy, _ = isolate(core, "--hide", "Registry::get")
    assert workshop.load(LOCAL, copy, plugin) == {"a": 1, "b": 12}


def test_two_plugins_keep_the_registry_of_the_library_they_both_load(workshop, tmp_path):
    core = workshop.link(
        tmp_path / "libcore.so",
        [workshop.compile(f"#define INLINE inline\n{REGISTRY} int n = Registry::get();")],
        "-shared",
    )
    a, b = (workshop.library(tmp_path, entry, PLUGIN, link=[core]) for entry in "ab")
    assert workshop.load(LOCAL, isolate(a, "--against", b)[0], b) == {"a": 21, "b": 22}


def test_a_wheels_modules_keep_what_they_share_with_each_other(workshop, tmp_path):
    a, b = workshop.library(tmp_path, "a", CORE), workshop.library(tmp_path, "b", PLUGIN)
    wheel = make_wheel(tmp_path / "p-1-any.whl", {"p/liba.so": a, "p/libb.so": b})
    shutil.unpack_archive(isolate(wheel, "--against", b)[0], tmp_path / "site", "zip")
    modules = sorted(tmp_path.glob("site/p/*.so"))
    assert workshop.load(LOCAL, *modules) == {"a": 11, "b": 12}


def test_a_name_to_hide_that_matches_nothing_is_refused(pair, tmp_path):
    result = upsweep("isolate", pair[0], "-o", tmp_path / "copy.so", "--hide", "PtxVerison")
    assert (result.exit_code, (tmp_path / "copy.so").exists()) == (2, False)
    assert "--hide PtxVerison matches no exported static" in result.stderr


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGINT"])
def test_a_signal_leaves_the_old_output_and_nothing_else(pair, tmp_path, name):
    (output := tmp_path / "out" / "copy.so").parent.mkdir()
    output.write_text("precious")
    # The copy gets its mode after it is written, and before it takes the output's place.
    code = f"""if True:
        import signal, sys
        from upsweep.cli import main
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        number = signal.{name}
        sys.addaudithook(lambda event, _: event == "os.chmod" and signal.raise_signal(number))
        main()
    """
    done = subprocess.run([sys.executable, "-c", code, "isolate", pair[0], "-o", output])
    assert done.returncode in (-signal.Signals[name], 128 + signal.Signals[name])
    assert [path.read_bytes() for path in output.parent.iterdir()] == [b"precious"]


@pytest.mark.parametrize(("space", "options"), [("c10", []), ("cub", ["--ignore", "PtxVersion"])])
def test_what_is_meant_to_be_shared_stays_shared(workshop, tmp_path, space, options):
    _, b = workshop.pair(tmp_path, SHARED_CACHE, f"-DSPACE={space}")
    assert isolate(b, *options)[0].read_bytes() == b.read_bytes()


def test_a_static_that_a_sibling_imports_stays_exported(workshop, tmp_path):
    box = "template <class T> struct Box { static int value; };"
    define = "template <class T> int Box<T>::value = 2; template struct Box<int>;"
    a = workshop.library(tmp_path, "a", box + define)
    b = workshop.library(
        tmp_path, "b", box + "EXPORT int b() { return Box<int>::value; }", link=[a]
    )
    wheel = make_wheel(tmp_path / "p-1-any.whl", {"p/liba.so": a, "p/libb.so": b})
    copy, said = isolate(wheel, "--hide", "Box")
    assert zipfile.Path(copy, "p/liba.so").read_bytes() == a.read_bytes()
    assert "another library imports them: Box<int>::value" in said


def test_a_wheel_keeps_everything_else_and_gets_a_true_record(workshop, pair, tmp_path):
    members = {"p/libb.so": pair[1], "p/__init__.py": b"x = 1\n", "p/libz.so": b"INPUT(-lz)"}
    wheel = make_wheel(tmp_path / "p-1-py3-none-any.whl", members)
    copy, _ = isolate(wheel)
    assert_record_is_true(copy)
    with zipfile.ZipFile(wheel) as old, zipfile.ZipFile(copy) as new:
        assert new.namelist() == old.namelist()
        changed = [name for name in old.namelist() if old.read(name) != new.read(name)]
        assert changed == ["p/libb.so", "p-1.dist-info/RECORD"]
        for before, after in zip(old.infolist(), new.infolist(), strict=True):
            assert (before.external_attr, before.date_time) == (
                after.external_attr,
                after.date_time,
            )
    shutil.unpack_archive(copy, tmp_path / "site", "zip")
    assert workshop.load(LOCAL, pair[0], tmp_path / "site/p/libb.so") == RIGHT


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_the_input_is_never_the_output(pair, tmp_path, link):
    target, before = pair[0], pair[0].read_bytes()
    if link:
        link(pair[0], target := tmp_path / "alias.so")
    result = upsweep("isolate", pair[0], "-o", target)
    assert (result.exit_code, pair[0].read_bytes()) == (2, before)
    assert "is an input" in result.stderr


def test_a_failure_leaves_the_old_output_and_nothing_else(pair, tmp_path):
    wheel = make_wheel(tmp_path / "p-1-any.whl", {"p/a.so": pair[0], "p/data": os.urandom(9000)})
    damaged = bytearray(wheel.read_bytes())
    damaged[damaged.index(b"p/data") + 4000] ^= 1
    wheel.write_bytes(damaged)
    escaping = make_wheel(tmp_path / "q-1-any.whl", {"../a.so": pair[0]})
    (truncated := tmp_path / "cut.so").write_bytes(pair[0].read_bytes()[:5000])
    (output := tmp_path / "out" / "copy").parent.mkdir()
    output.write_text("precious")
    for original, why in [
        (wheel, "corrupt wheel"),
        (escaping, "outside the wheel"),
        (truncated, "truncated"),
        (tmp_path / "absent.so", "no such file"),
        (tmp_path, "not a regular file"),
    ]:
        result = upsweep("isolate", original, "-o", output)
        assert result.exit_code == 2
        assert why in result.stderr
        assert str(original) in result.stderr
        assert [path.read_text() for path in output.parent.iterdir()] == ["precious"]


@pytest.mark.parametrize(
    ("target", "why"),
    [(".", "is a folder"), ("new/", "is a folder"), ("no/copy.so", "cannot write")],
)
def test_an_output_that_cannot_be_written(pair, tmp_path, target, why):
    result = upsweep("isolate", pair[0], "-o", f"{tmp_path}/{target}")
    assert result.exit_code == 2
    assert why in result.stderr
