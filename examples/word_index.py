"""Index every word of Python's standard library, with Upsweep and with NumPy, and compare.

The index is two arrays: `postings`, the line of every token, grouped by word; and `ends`, where
each word's group stops. It is built on a GPU if there is one.
"""

import argparse
import re
import sysconfig
import time
from collections import defaultdict
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np

import upsweep as up


def index_with_upsweep(ids, lines, word_count):
    ids, postings = up.sort_by_key(ids, lines)  # stable, so each word's lines stay in order
    _, counts = up.run_length_encode(ids, size=word_count)  # given a size, a GPU never waits
    return postings, up.scan(counts.data)


def index_with_numpy(ids, lines, word_count):
    postings = lines[np.argsort(ids, stable=True)]
    return postings, np.cumsum(np.bincount(ids, minlength=word_count))


@dataclass
class Corpus:
    """Tokens as word ids and line numbers. Lines are counted through all the files."""

    files: list[Path]
    first_lines: list[int]
    words: dict[str, int]
    ids: np.ndarray
    lines: np.ndarray

    def place(self, line):
        file = np.searchsorted(self.first_lines, line, side="right") - 1
        return f"{self.files[file]}:{line - self.first_lines[file] + 1}"


def read_corpus(folder):
    files = sorted(path.relative_to(folder) for path in folder.rglob("*.py") if path.is_file())
    files = [path for path in files if "site-packages" not in path.parts]
    words = defaultdict(count().__next__)
    find_words = re.compile(r"[^\W\d]\w*").findall
    ids, tokens_in_line, first_lines = [], [], []
    for path in files:
        first_lines.append(len(tokens_in_line))
        for line in (folder / path).read_text("utf-8", errors="replace").split("\n"):
            tokens = find_words(line)
            ids += map(words.__getitem__, tokens)
            tokens_in_line.append(len(tokens))
    lines = np.arange(len(tokens_in_line), dtype=np.int32).repeat(tokens_in_line)
    return Corpus(files, first_lines, dict(words), np.array(ids, np.int32), lines)


def choose_memory():
    """The kind of memory to work in, and the name of what will do the work."""
    try:
        up.empty(0, np.int32, memory="device")
    except RuntimeError:  # there is no GPU, or not the software for it: `upsweep info` says which
        return "host", f"{up.get_num_threads()} CPU threads"
    return "device", "GPU"


def timed(build, arguments):
    """The result, and the median milliseconds of five calls after the first, which may compile."""
    times = []
    for _ in range(6):
        start = time.perf_counter()
        result = build(*arguments)
        up.synchronize()
        times.append(time.perf_counter() - start)
    return result, 1000 * np.median(times[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("word", nargs="?", default="heapify", help="the word to look up")
    parser.add_argument("--folder", type=Path, default=Path(sysconfig.get_path("stdlib")))
    options = parser.parse_args()

    corpus = read_corpus(options.folder)
    word_count = len(corpus.words)
    if word_count == 0:
        parser.error(f"--folder: there are no words in Python files under {options.folder}")
    print(f"{len(corpus.ids):,} tokens of {word_count:,} words in {len(corpus.files):,} files\n")

    memory, device = choose_memory()
    ids, lines = (up.asarray(array, memory=memory) for array in (corpus.ids, corpus.lines))
    ours, our_ms = timed(index_with_upsweep, (ids, lines, word_count))
    theirs, their_ms = timed(index_with_numpy, (corpus.ids, corpus.lines, word_count))
    postings, ends = ours = [array.to_numpy() for array in ours]
    if not all(map(np.array_equal, ours, theirs)):
        raise SystemExit("Upsweep's index differs from NumPy's")
    print(f"NumPy   {their_ms:8.2f} ms")
    print(f"Upsweep {our_ms:8.2f} ms on {device}: {their_ms / our_ms:.1f}x, and the same index\n")

    word = corpus.words.get(options.word)
    found = [] if word is None else postings[ends[word - 1] if word else 0 : ends[word]]
    print(f"Uses of {options.word!r}: {len(found):,}")
    for line in found[:5]:
        print(f"  {corpus.place(line)}")


if __name__ == "__main__":
    main()
