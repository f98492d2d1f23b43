"""The manual's page of guarantees is true: its scratch memory, and the tests that it names."""

import re

import pytest

from tests.backends.cpu.processes import ROOT
from tests.backends.cuda.calls import CALLS
from tests.faults import scratch

TEXT = scratch.PAGE.read_text()
LIMITS = {
    call: {"cpu": int(cpu), "gpu": int(gpu)}
    for cell, cpu, gpu in scratch.ROW.findall(TEXT)
    for call in scratch.calls_in(cell)
}
REMEDY = "if more scratch is meant, run `python -m tests.faults.scratch`"


def test_every_function_has_its_scratch_stated():
    assert {call.partition("(")[0] for call in LIMITS} == set(CALLS)


@pytest.mark.parametrize("call", LIMITS)
def test_scratch_on_the_cpu(call):
    assert scratch.per_item(scratch.on_the_cpu(call), "cpu") <= LIMITS[call]["cpu"], REMEDY


@pytest.mark.parametrize("call", LIMITS)
def test_scratch_that_the_gpu_back_end_asks_for(call):
    assert scratch.per_item(scratch.on_an_idle_gpu(call), "gpu") <= LIMITS[call]["gpu"], REMEDY


@pytest.mark.gpu_only
@pytest.mark.parametrize("share", range(4))
def test_scratch_on_the_gpu(gpu, share):
    calls = list(LIMITS)[share::4]
    arrays = {name: gpu.put(x) for name, x in scratch.host_inputs(scratch.SIZES["gpu"]).items()}
    found = {call: scratch.per_item(scratch.on_a_gpu(call, gpu, arrays), "gpu") for call in calls}
    assert {call: size for call, size in found.items() if size > LIMITS[call]["gpu"]} == {}


def test_every_test_that_the_page_names_exists():
    named = re.findall(r"`(\w+/test_\w+\.py)`(?:: `(\w+)`)?", TEXT)
    assert named
    for path, words in named:
        assert re.search(rf"(def test_|class Test)\w*{words}", (ROOT / "tests" / path).read_text())
