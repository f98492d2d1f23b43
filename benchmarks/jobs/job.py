"""Check one job, time it, and see what it calls."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.profiler_util import FunctionEvent
from torch.profiler import ProfilerActivity

import upsweep.torch as ut
from benchmarks.harness import report
from benchmarks.harness.loops import Side, compare, time_in_turns
from benchmarks.harness.machines import Call, Machine
from benchmarks.harness.measure import describe_failure
from benchmarks.harness.results import OURS, Result

KIND = "job"
CALLS = 4
LEAST_SHARE = 0.03
"""Of the time, for an operator to be listed."""


@dataclass(frozen=True)
class Job:
    title: str
    n: int
    make: Callable[[], Call]
    """Makes the inputs on PyTorch's default device, and gives the library's call."""
    canonical: Callable[[Any], Any] = lambda result: result

    def prepare(self, device: str) -> Call:
        torch.manual_seed(0)
        with torch.device(device):
            return self.make()

    def tensors(self, call: Call) -> list[Tensor]:
        found = self.canonical(call())
        return list(found) if isinstance(found, tuple) else [found]


def measure(machine: Machine, job: Job) -> Result:
    """Never raises: what goes wrong is in `errors`, and the job then has no time."""
    result = Result(job.title, job.title, KIND, job.n)
    routed, blamed = partial(ut.enabled, machine.name), "torch"
    try:
        call = job.prepare(machine.name)
        expected, blamed = job.tensors(call), OURS

        def check() -> None:
            ut.routed_calls(reset=True)
            with routed():
                found = job.tensors(call)
            result.details[OURS] = {"routed": dict(ut.routed_calls())}
            compare(found, expected, rounds=True)

        check()
        settings = {OURS: routed, "torch": nullcontext}
        sides = {
            name: Side([call] * CALLS, partial(_warmed, setting, call))
            for name, setting in settings.items()
        }
        timings = time_in_turns(machine, sides, rounds=31)
        check()
        result.seconds = {side: timing.wall for side, timing in timings.items()}
    except Exception as error:
        result.errors[blamed] = describe_failure(error)
    return result


@contextmanager
def _warmed(setting: Callable[[], AbstractContextManager[object]], call: Call) -> Iterator[None]:
    """Switching the routes on or off leaves the processor's caches cold."""
    with setting():
        for _ in range(CALLS):
            call()
        yield


def operators(machine: Machine, job: Job) -> list[str]:
    """A line for each of the aten operators that take the time without `enable()`."""
    call = job.prepare(machine.name)
    call()
    machine.wait()
    activities = {ProfilerActivity.CPU, getattr(ProfilerActivity, machine.name.upper())}
    with torch.profiler.profile(activities=activities, record_shapes=True) as profiler:
        call()
        machine.wait()
    outermost = defaultdict[str, list[FunctionEvent]](list)
    for event in profiler.events():
        if event.name.startswith("aten::") and event.cpu_parent is None:
            outermost[_signature(event)].append(event)
    host = {name: sum(e.cpu_time_total for e in each) for name, each in outermost.items()}
    device = {name: sum(e.device_time_total for e in each) for name, each in outermost.items()}
    totals = sum(host.values()), sum(device.values())
    shares = {name: (host[name] / totals[0], device[name] / (totals[1] or 1)) for name in outermost}
    lines = ["    in operators: host {}, device {}".format(*map(_microseconds, totals))]
    for name in sorted(shares, key=lambda name: -max(shares[name])):
        if max(shares[name]) >= LEAST_SHARE:
            inner = ", ".join(dict.fromkeys(_costly_parts(outermost[name][0])))
            line = "    {:>4.0%} {:>4.0%} {:>3} x {}".format(
                *shares[name], len(outermost[name]), name
            )
            lines.append(line + (f" -> {inner}" if inner else ""))
    return lines


def _microseconds(time: float) -> str:
    return report.duration(1e-6 * time)


def _signature(event: FunctionEvent) -> str:
    shapes = (str(shape).replace(" ", "") for shape in event.input_shapes if shape)
    return f"{event.name.removeprefix('aten::')}({', '.join(shapes)})"


def _costly_parts(event: FunctionEvent) -> list[str]:
    """A composite operator is routed through those that it calls."""
    return [
        name
        for child in event.cpu_children
        if child.name.startswith("aten::") and child.cpu_time_total > event.cpu_time_total / 4
        for name in (child.name.removeprefix("aten::"), *_costly_parts(child))
    ]
