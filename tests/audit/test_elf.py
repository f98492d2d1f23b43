"""The ELF reader, against pyelftools and against damage."""

import random
import signal
import struct
import subprocess
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from tests.audit.workshop import SHARED_CACHE, SPLIT_GUARD, audit, upsweep, verdicts
from upsweep.audit.elf import ElfFile
from upsweep.audit.report import as_json
from upsweep.audit.survey import survey


def assert_reads_like_pyelftools(path):
    with Path(path).open("rb") as file:
        ours, theirs = ElfFile(file), ELFFile(file)
        assert [
            (ours.string(name), address, size)
            for name, _, _, _, address, size in ours.symbols.tolist()
        ] == [
            (symbol.name, symbol["st_value"], symbol["st_size"])
            for symbol in theirs.get_section_by_name(".dynsym").iter_symbols()
        ]
        assert ours.relocations.tolist() == [
            (row["r_offset"], row["r_info_type"], row["r_info_sym"], row["r_addend"])
            for section in theirs.iter_sections("SHT_RELA")
            for row in section.iter_relocations()
            if row["r_info_sym"]
        ]
        dynamic = theirs.get_section_by_name(".dynamic")
        assert ours.needed == [tag.needed for tag in dynamic.iter_tags("DT_NEEDED")]


@pytest.mark.parametrize("style", ["gnu", "sysv", "both"])
def test_tables_match_pyelftools(workshop, tmp_path, style):
    link = [f"-Wl,--hash-style={style}"]
    assert_reads_like_pyelftools(workshop.library(tmp_path, "a", SPLIT_GUARD, link=link))


def test_a_program_and_the_cxx_runtime_match_pyelftools(workshop):
    assert_reads_like_pyelftools(workshop.host)
    runtime = subprocess.check_output(["g++", "-print-file-name=libstdc++.so"], text=True)
    assert_reads_like_pyelftools(runtime.strip())


def test_section_headers_are_not_needed(pair):
    data = bytearray(pair[0].read_bytes())
    data[40:48], data[60:64] = bytes(8), bytes(4)
    pair[0].write_bytes(data)
    [finding] = audit("--callers", *pair)[1]["findings"]
    assert finding["callers"] == ["a", "b"]


def test_aarch64_is_audited_but_never_meets_x86(workshop, tmp_path):
    def relabel(library):
        data = bytearray(library.read_bytes())
        data[18:20] = struct.pack("<H", 183)
        library.write_bytes(data)

    a, b = workshop.pair(tmp_path, SPLIT_GUARD)
    relabel(a)
    assert audit(a, b)[0] == 0
    relabel(b)
    status, report = audit("--callers", a, b)
    assert (status, verdicts(report)) == (1, {("error", "split-guard")})
    assert {each["reason"] for each in report["skipped"]} == {
        "callers are traced in x86-64 code only"
    }


@contextmanager
def deadline(seconds):
    def expire(*_):
        pytest.fail(f"used more than {seconds} s of processor time")

    previous = signal.signal(signal.SIGVTALRM, expire)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def mutate(data, regions, rng):
    """Truncates, or overwrites a few fields in the regions with the values that break readers."""
    if rng.random() < 0.05:
        return data[: rng.randrange(len(data))]
    mutant = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        start, size = rng.choice(regions)
        width = rng.choice([1, 2, 4, 8])
        at = start + rng.randrange(size) // width * width
        top = 256**width
        value = rng.choice([0, 1, top - 1, top // 2, top // 2 - 1, len(data), rng.randrange(top)])
        mutant[at : at + width] = (value % top).to_bytes(width, "little")
    return mutant


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("style", ["gnu", "sysv"])
def test_mutated_libraries_give_no_traceback_and_no_hang(workshop, pair, tmp_path, style):
    (script := tmp_path / "script").write_text("V1 { global: *; };")
    link = [f"-Wl,--hash-style={style},--version-script={script},-soname,libb.so"]
    library = workshop.library(tmp_path, "b", SHARED_CACHE, link=link)
    with library.open("rb") as file:
        elf = ELFFile(file)
        loaded = [s for s in elf.iter_sections() if s["sh_addr"] and s["sh_type"] != "SHT_NOBITS"]
        regions = [(s["sh_offset"], s["sh_size"]) for s in loaded]
        regions += [(0, 64), (elf["e_phoff"], 56 * elf["e_phnum"])] * 3
    data, statuses = library.read_bytes(), Counter()
    for seed in range(750):
        library.write_bytes(mutate(data, regions, random.Random(seed)))
        print("seed", seed)
        with deadline(2):
            result = survey([pair[0], library], callers=True)
            assert as_json(result, everything=True)["libraries"][0]["path"] == str(pair[0])
            if seed % 10 == 0:
                assert upsweep("isolate", library, "-o", tmp_path / "copy").exit_code in (0, 2)
        statuses[result.status] += 1
    # Both the checks and the code behind them were reached.
    assert min(statuses[1], statuses[2]) > 100
