"""Every code block of the README and the manual runs, and shows what it really gives."""

from pathlib import Path

import numpy as np
import pytest

import upsweep as up
from tests.manual.pages import NEEDS_A_GPU, PAGES, ROOT, Block, block_with, blocks_of

BLOCKS = {page: blocks_of(page) for page in PAGES}


def run_page(page, gpu, folder):
    names = {"__name__": "__main__", "np": np, "up": up}
    for block in BLOCKS[page]:
        if not block.tested_in and (gpu or block.note != NEEDS_A_GPU):
            block.run(names, folder)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCKS[page]])
def test_the_blocks_run(page, folder):
    run_page(page, False, folder)


@pytest.mark.gpu_only
@pytest.mark.parametrize("page", [p for p in PAGES if NEEDS_A_GPU in {b.note for b in BLOCKS[p]}])
def test_the_blocks_that_need_a_gpu_run(page, folder):
    run_page(page, True, folder)


def test_the_example_of_a_test_passes(gpu):
    names = {"np": np, "up": up}
    block_with("docs/testing.md", "def test_scan_in_a_graph").run(names)
    names["test_scan_in_a_graph"](gpu)


def test_a_block_that_is_left_to_a_test_has_one():
    for page, blocks in BLOCKS.items():
        for test in {block.tested_in for block in blocks} - {None}:
            assert Path(page).name in (ROOT / test).read_text(), f"{test} does not read {page}"


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("pycon", ">>> 1 + 1\n3\n"),
        ("python", "assert 1 + 1 == 3\n"),
        ("sh", "false\ntrue\n"),
        ("console", "$ echo 2\n3\n"),
        ("toml", "unread = true\n"),
    ],
)
def test_a_wrong_block_fails(language, text, folder):
    with pytest.raises(AssertionError):
        Block("page.md", 1, "", language, text).run({}, folder)
