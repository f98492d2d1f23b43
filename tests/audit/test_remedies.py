"""Each fault, under each remedy, in each load mode: the verdict must be what really happens."""

import os
import subprocess
from dataclasses import dataclass

import pytest

from tests.audit.workshop import (
    CACHE,
    CACHE_GUARD,
    GLOBAL_BINDING,
    OUT_OF_LINE,
    RIGHT,
    SHARED_CACHE,
    SPLIT_GUARD,
    WEAK_KERNEL,
    audit,
    failing,
    patch_symbols,
    verdicts,
)

PRIVATE = {"local", "lazy", "deepbind"}
COMMON_SCOPE = {"global", "program", "pulled-in"}
EVERYWHERE, NOWHERE = PRIVATE | COMMON_SCOPE, set()
WEAK, HIDDEN = 2, 2
BOTH_HALVES = {
    *(CACHE, CACHE_GUARD),
    *("_ZZN3cub11DeviceCountEvE5cache", "_ZGVZN3cub11DeviceCountEvE5cache"),
}


@dataclass
class Remedy:
    """Applied to library `b` alone, unless `both`."""

    wrong_in: set
    flags: tuple = ()
    link: tuple = ()
    script: str = ""
    patch: dict | None = None
    both: bool = False


REMEDIES = {
    "none": Remedy(EVERYWHERE),
    "Bsymbolic": Remedy(EVERYWHERE, link=("-Wl,-Bsymbolic", "-fuse-ld=bfd"), both=True),
    "symbol versions": Remedy(EVERYWHERE, script="VERSION_%s { global: *; };", both=True),
    "no-gnu-unique": Remedy(COMMON_SCOPE, flags=("-fno-gnu-unique",)),
    "no-gnu-unique on both": Remedy(COMMON_SCOPE, flags=("-fno-gnu-unique",), both=True),
    "no-gnu-unique and versions": Remedy(
        NOWHERE, flags=("-fno-gnu-unique",), script="VERSION_%s { global: *; };", both=True
    ),
    "lto": Remedy(COMMON_SCOPE, *GLOBAL_BINDING["lto"]),
    "lto on both": Remedy(COMMON_SCOPE, *GLOBAL_BINDING["lto"], both=True),
    "gold on both": Remedy(COMMON_SCOPE, *GLOBAL_BINDING["gold"], both=True),
    "binding patched": Remedy(COMMON_SCOPE, patch={"binding": WEAK}),
    "visibility=hidden": Remedy(NOWHERE, flags=("-fvisibility=hidden",)),
    "version script": Remedy(NOWHERE, script="{ global: %s; local: *; };"),
    "private namespace": Remedy(NOWHERE, flags=("-DSPACE=mine::cub",)),
    "visibility patched": Remedy(NOWHERE, patch={"visibility": HIDDEN}),
}


def observe(workshop, folder, build):
    """The modes in which a wrong value appears, having checked the audit of each against it."""
    a, b = build(folder, "a"), build(folder, "b")
    program = workshop.program(folder / "program", a, b)
    puller = build(folder / "puller", "a", b)
    modes = {
        "local": (os.RTLD_NOW, [a, b], None, []),
        "lazy": (os.RTLD_LAZY, [a, b], None, []),
        "deepbind": (os.RTLD_NOW | os.RTLD_DEEPBIND, [a, b], None, []),
        "global": (os.RTLD_NOW | os.RTLD_GLOBAL, [a, b], None, ["--global-scope"]),
        "program": (os.RTLD_NOW, [a, b], program, [program]),
        "pulled-in": (os.RTLD_NOW, [puller, b], None, []),
    }
    wrong_in, kinds = set(), set()
    for mode, (flags, libraries, host, options) in modes.items():
        orders = libraries, libraries[::-1]
        wrong = any(workshop.load(flags, *order, host=host) != RIGHT for order in orders)
        status, report = audit(*libraries, *options)
        assert status == int(wrong), f"{mode}: {report['findings']}"
        wrong_in |= {mode} if wrong else set()
        kinds |= {finding["kind"] for finding in failing(report)}
    return wrong_in, kinds


def builder(workshop, source, remedy, *flags):
    def build(folder, entry, *needed):
        applied = remedy if remedy.both or entry == "b" else Remedy(NOWHERE)
        hidden = ["-fvisibility-inlines-hidden"] if source == SPLIT_GUARD and entry == "a" else []
        link = [*applied.link, *needed]
        if applied.script:
            folder.mkdir(exist_ok=True)
            (folder / "script").write_text(applied.script % entry)
            link.append(f"-Wl,--version-script={folder / 'script'}")
        library = workshop.library(
            folder, entry, source, *flags, *applied.flags, *hidden, link=link
        )
        if applied.patch:
            patch_symbols(library, BOTH_HALVES, **applied.patch)
        return library

    return build


@pytest.mark.parametrize("remedy", REMEDIES)
@pytest.mark.parametrize("kind", ["shared-cache", "split-guard"])
def test_the_verdict_matches_what_happens(workshop, tmp_path, kind, remedy):
    source = SHARED_CACHE if kind == "shared-cache" else SPLIT_GUARD
    wrong_in, kinds = observe(workshop, tmp_path, builder(workshop, source, REMEDIES[remedy]))
    assert wrong_in == REMEDIES[remedy].wrong_in
    assert kinds == ({kind} if wrong_in else set())


def test_the_wrong_values_are_the_other_librarys_and_zero(workshop, tmp_path):
    shared = workshop.pair(tmp_path / "shared", SHARED_CACHE)
    split = workshop.pair(tmp_path / "split", SPLIT_GUARD)
    assert workshop.load(os.RTLD_NOW, *shared) == {"a": 1, "b": 1}
    assert workshop.load(os.RTLD_NOW, *split) == {"a": 1, "b": 0}
    assert verdicts(audit(*shared)[1]) == {("warning", "shared-cache")}
    assert verdicts(audit(*split)[1]) == {("error", "split-guard")}


def test_an_exported_accessor_defeats_patched_visibility(workshop, tmp_path):
    remedy = REMEDIES["visibility patched"]
    build = builder(workshop, SHARED_CACHE, remedy, OUT_OF_LINE)
    assert observe(workshop, tmp_path, build) == (
        COMMON_SCOPE,
        {"shared-cache", "interposed-kernel"},
    )
    _, report = audit(tmp_path / "liba.so", tmp_path / "libb.so", "--global-scope")
    assert not any("isolate" in finding["remedy"] for finding in failing(report))


def test_headers_that_force_default_visibility_defeat_hidden(workshop, tmp_path):
    source = f"#pragma GCC visibility push(default)\n{SHARED_CACHE}"
    build = builder(workshop, source, REMEDIES["visibility=hidden"])
    assert observe(workshop, tmp_path, build) == (EVERYWHERE, {"shared-cache"})


def test_patching_the_data_alone_creates_a_split_guard(workshop, pair):
    patch_symbols(pair[1], {CACHE}, visibility=HIDDEN)
    assert workshop.load(os.RTLD_NOW, *pair) == {"a": 1, "b": 0}
    assert verdicts(audit(*pair)[1]) == {("error", "split-guard")}


@pytest.mark.parametrize("binding", [1, WEAK])
def test_rebinding_the_data_alone_creates_a_split_guard(workshop, pair, binding):
    patch_symbols(pair[1], {CACHE}, binding=binding)
    assert workshop.load(os.RTLD_NOW, *pair) == {"a": 1, "b": 0}
    assert verdicts(audit(*pair)[1]) == {("error", "split-guard")}


@pytest.mark.parametrize(
    ("remedy", "wrong_in"),
    [
        ("none", COMMON_SCOPE),
        ("lto on both", COMMON_SCOPE),
        ("Bsymbolic", NOWHERE),
        ("symbol versions", NOWHERE),
        ("version script", NOWHERE),
        ("private namespace", NOWHERE),
    ],
)
def test_weak_kernels_interpose_in_a_common_scope(workshop, tmp_path, remedy, wrong_in):
    found = observe(workshop, tmp_path, builder(workshop, WEAK_KERNEL, REMEDIES[remedy]))
    assert found == (wrong_in, {"interposed-kernel"} if wrong_in else set())


@pytest.mark.parametrize(
    ("search_path", "pulls_in"),
    [("/the/build/machine/base", False), ("$ORIGIN", False), ("$ORIGIN/../base", True), ("", True)],
)
def test_an_extension_interposes_only_on_a_package_it_can_load(
    workshop, tmp_path, search_path, pulls_in
):
    base = workshop.library(tmp_path / "base", "b", WEAK_KERNEL, link=["-Wl,-soname,libb.so"])
    (base.parent / "__init__.py").touch()
    link = [base, f"-Wl,-rpath,{search_path or base.parent}"]
    extension = workshop.library(tmp_path / "extension", "a", WEAK_KERNEL, link=link)
    assert workshop.load(os.RTLD_NOW, base, extension) == RIGHT
    if pulls_in:
        assert workshop.load(os.RTLD_NOW, extension, base) == {"a": 1, "b": 1}
    else:
        with pytest.raises(subprocess.CalledProcessError):
            workshop.load(os.RTLD_NOW, extension, base)
    severity = "warning" if pulls_in else "note"
    assert verdicts(audit(base, extension)[1]) == {(severity, "interposed-kernel")}


@pytest.mark.parametrize(
    "source",
    [
        "inline int counter = own(); EXPORT int ENTRY() { return counter; }",
        "template <class T> struct Box { static int value; };"
        "template <class T> int Box<T>::value = own();"
        "EXPORT int ENTRY() { return Box<int>::value; }",
        "INLINE int get() { thread_local int each = own(); return each; }"
        "EXPORT int ENTRY() { return get(); }",
        "INLINE int& get() { static int unguarded; return unguarded; }"
        "EXPORT int ENTRY() { return get() ? get() : get() = own(); }",
        "namespace mine { inline int slot; }"
        "EXPORT int ENTRY() { return mine::slot ? mine::slot : mine::slot = own(); }",
    ],
    ids=["inline variable", "template member", "thread-local", "no guard", "constant"],
)
@pytest.mark.parametrize("remedy", ["none", "lto on both"])
def test_any_librarys_statics_are_covered(workshop, tmp_path, source, remedy):
    build = builder(workshop, source, REMEDIES[remedy])
    assert observe(workshop, tmp_path, build) == (REMEDIES[remedy].wrong_in, {"shared-cache"})
