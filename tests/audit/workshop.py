"""Builds small libraries with g++, loads them for real, and runs the commands on them."""

import base64
import hashlib
import json
import subprocess
import zipfile
from pathlib import Path

from elftools.elf.elffile import ELFFile
from typer.testing import CliRunner

from upsweep.cli import app

# Library `a` should answer 1 and library `b` 2. `own` is each library's private fact.
PRELUDE = """
static int own() { volatile int value = VALUE; return value; }
#ifndef INLINE
#define INLINE __attribute__((always_inline)) inline
#endif
#ifndef SPACE
#define SPACE cub
#endif
#define EXPORT extern "C" __attribute__((visibility("default")))
"""
SHARED_CACHE = """
namespace SPACE { INLINE int PtxVersion() { static int cache = own(); return cache; } }
EXPORT int ENTRY() { return SPACE::PtxVersion(); }
"""
# The type of `cache` names an inline function, so -fvisibility-inlines-hidden hides the data alone.
SPLIT_GUARD = """
namespace SPACE {
INLINE int DeviceCountUncached() { return own(); }
template <int (*Get)()> struct ValueCache { int value; INLINE ValueCache() : value(Get()) {} };
INLINE int DeviceCount() { static ValueCache<DeviceCountUncached> cache; return cache.value; }
}
EXPORT int ENTRY() { return SPACE::DeviceCount(); }
"""
WEAK_KERNEL = """
namespace SPACE { template <class T> __attribute__((noipa)) int ScanKernel() { return own(); } }
EXPORT int ENTRY() { return SPACE::ScanKernel<int>(); }
"""
OUT_OF_LINE = "-DINLINE=__attribute__((noipa)) inline"
# The flags to compile and to link with that bind statics and their guards as GLOBAL.
GLOBAL_BINDING = {
    "lto": (("-flto",), ("-O1",)),
    "gold": ((), ("-fuse-ld=gold", "-Wl,--no-gnu-unique")),
}
CACHE, CACHE_GUARD = "_ZZN3cub10PtxVersionEvE5cache", "_ZGVZN3cub10PtxVersionEvE5cache"

# host FLAGS LIBRARY ENTRY...: opens every library, calls every entry, then waits for end of input.
HOST = r"""
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
int main(int count, char** arguments) {
    void* handles[8];
    for (int i = 2; i < count; i += 2)
        if (!(handles[i] = dlopen(arguments[i], atoi(arguments[1])))) return puts(dlerror()), 1;
    for (int i = 2; i < count; i += 2)
        printf("%s=%d ", arguments[i + 1], ((int (*)())dlsym(handles[i], arguments[i + 1]))());
    puts(""), fflush(stdout), getchar();
}
"""
RIGHT = {"a": 1, "b": 2}


class Workshop:
    def __init__(self, folder):
        self.folder = folder
        self._objects = {}
        self.host = self.program(folder / "host")

    def program(self, target, *inputs):
        return self.link(target, [self.compile(HOST), *inputs], "-ldl")

    def compile(self, source, *flags):
        if (source, flags) not in self._objects:
            target = self.folder / f"{len(self._objects)}.o"
            command = [
                "g++",
                "-std=c++17",
                "-O1",
                "-fPIC",
                "-c",
                "-xc++",
                "-",
                "-o",
                target,
                *flags,
            ]
            subprocess.run(command, input=source, text=True, check=True)
            self._objects[source, flags] = target
        return self._objects[source, flags]

    def link(self, target, inputs, *flags):
        target.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["g++", "-Wl,--no-as-needed", *inputs, "-o", target, *flags], check=True)
        return target

    def library(self, folder, entry, source, *flags, link=()):
        """`folder/lib<entry>.so`, whose one function is `entry`."""
        identity = f"-DENTRY={entry}", f"-DVALUE={RIGHT[entry]}"
        compiled = self.compile(PRELUDE + source, *identity, *flags)
        # Reading libstdc++ is most of a link's time, and the host has it loaded already.
        runtime = [] if "#include" in source else ["-nodefaultlibs"]
        return self.link(folder / f"lib{entry}.so", [compiled], "-shared", *runtime, *link)

    def pair(self, folder, source, *flags):
        hidden = ["-fvisibility-inlines-hidden"] if source == SPLIT_GUARD else []
        a = self.library(folder, "a", source, *flags, *hidden)
        return a, self.library(folder, "b", source, *flags)

    def command(self, flags, *libraries, host=None):
        entries = [part for library in libraries for part in (library, library.name[3])]
        return [host or self.host, str(flags), *entries]

    def load(self, flags, *libraries, host=None):
        """What each library answers when they are loaded and called in this order."""
        command = self.command(flags, *libraries, host=host)
        output = subprocess.run(command, input="", capture_output=True, text=True, check=True)
        return {answer[0]: int(answer[2:]) for answer in output.stdout.split()}


def upsweep(*arguments):
    return CliRunner().invoke(app, [str(each) for each in arguments], catch_exceptions=False)


def audit(*arguments):
    """The exit status and the JSON report."""
    result = upsweep("audit", "--json", *arguments)
    return result.exit_code, json.loads(result.stdout)


def lint(*arguments):
    """The exit status, and the line and name of each finding."""
    result = upsweep("lint", "--json", *arguments)
    findings = json.loads(result.stdout)["findings"]
    return result.exit_code, [(each["line"], each["name"]) for each in findings]


def verdicts(report):
    return {(finding["severity"], finding["kind"]) for finding in report["findings"]}


def failing(report):
    return [finding for finding in report["findings"] if finding["severity"] != "note"]


def patch_symbols(library, names, *, binding=None, visibility=None):
    """Edits the dynamic symbol table through pyelftools, independently of the product."""
    data = bytearray(library.read_bytes())
    with library.open("rb") as file:
        table = ELFFile(file).get_section_by_name(".dynsym")
        found = [i for i, symbol in enumerate(table.iter_symbols()) if symbol.name in names]
        entries = [table["sh_offset"] + 24 * index for index in found]
    assert entries
    for entry in entries:
        if binding is not None:
            data[entry + 4] = binding << 4 | data[entry + 4] & 15
        if visibility is not None:
            data[entry + 5] = visibility
    library.write_bytes(data)


def record_row(name, data):
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(data)}"


def make_wheel(path, members):
    record = "-".join(path.name.split("-")[:2]) + ".dist-info/RECORD"
    contents = {name: m.read_bytes() if isinstance(m, Path) else m for name, m in members.items()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, data in contents.items():
            entry = zipfile.ZipInfo(name, (2020, 2, 3, 4, 5, 6))
            entry.external_attr = 0o100755 << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
        rows = [record_row(name, data) for name, data in contents.items()]
        wheel.writestr(record, "\n".join([*rows, f"{record},,\n"]))
    return path


def assert_record_is_true(path):
    with zipfile.ZipFile(path) as wheel:
        [record] = [name for name in wheel.namelist() if name.endswith(".dist-info/RECORD")]
        files = [name for name in wheel.namelist() if name != record and not name.endswith("/")]
        expected = [record_row(name, wheel.read(name)) for name in files] + [f"{record},,"]
        assert sorted(wheel.read(record).decode().splitlines()) == sorted(expected)
