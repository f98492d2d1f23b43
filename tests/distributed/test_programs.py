"""The manual's program and the example, started by `torchrun` as a reader would start them."""

import re
import sys

import pytest

from examples import distributed_sort
from tests.distributed.cluster import LOOPBACK
from tests.manual.pages import ROOT, assert_shows, block_with, shell


def launch(command, folder):
    command = command.replace("torchrun", f"{sys.executable} -m torch.distributed.run")
    done = shell(command, folder, **LOOPBACK, PET_LOCAL_ADDR="127.0.0.1", OMP_NUM_THREADS="1")
    assert done.returncode == 0, done.stdout
    return done.stdout


def test_the_manuals_program(tmp_path):
    program = block_with("docs/distributed.md", "init_process_group")
    (tmp_path / "program.py").write_text(program.text)
    command, _, shown = block_with("docs/distributed.md", "$ torchrun").text.partition("\n")
    printed = re.findall(r"rank \d: .*?total \d+", launch(command.removeprefix("$ "), tmp_path))
    assert_shows("\n".join(sorted(printed)), shown)


@pytest.mark.parametrize(
    ("size", "device"), [(2, "(?:cpu|cuda)"), pytest.param(1, "cuda", marks=pytest.mark.gpu_only)]
)
def test_the_example(size, device):
    (command,) = re.findall("torchrun .*", distributed_sort.__doc__)
    output = launch(command.replace("node 2", f"node {size}"), ROOT)
    lengths = [int(n.replace(",", "")) for n in re.findall(f"got (.+?) on {device}", output)]
    assert (len(lengths), sum(lengths)) == (size, 1_000_000)
    assert max(lengths) <= 1.1 * 1_000_000 / size
