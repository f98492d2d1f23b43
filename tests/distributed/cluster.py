"""Processes that serve as ranks on the loopback interface, for one group after another."""

import multiprocessing
import os
from datetime import timedelta

import numpy as np
import torch
import torch.distributed as dist

import upsweep.distributed as upd
from tests.devices import Cuda
from upsweep.distributed.parts import arrays_of, each

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
PATIENCE = 300  # seconds; a rank may have to compile


class Cluster:
    def __init__(self, folder):
        # Forks of one server, so PyTorch is imported once however many ranks come and go.
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload([__name__, "tests.conformance.oracle"])
        self._folder, self._groups, self._current = folder, 0, None
        self.processes, self._pipes = [], []

    def form(self, size, transport="gloo", device="cpu", timeout=PATIENCE):
        """Make the first `size` processes the default group."""
        if self._current != (size, transport, device, timeout):
            self.size, self.device, self._groups = size, device, self._groups + 1
            while len(self.processes) < size:
                ours, theirs = self._context.Pipe()
                process = self._context.Process(target=_serve, args=(theirs,), daemon=True)
                process.start()
                theirs.close()
                self.processes.append(process)
                self._pipes.append(ours)
            store = self._folder / f"group-{self._groups}"
            self.run(_join, [(store, rank, size, transport, timeout) for rank in range(size)])
            self._current = size, transport, device, timeout
        return self

    def attempt(self, function, arguments):
        """For each rank, what `function(*arguments[rank])` returned or raised; None if it died."""
        pipes = self._pipes[: self.size]
        for pipe, given in zip(pipes, arguments, strict=True):
            pipe.send((function, given))
        outcomes = []
        for rank, pipe in enumerate(pipes):
            if not pipe.poll(PATIENCE):
                self.close()
                raise TimeoutError(f"rank {rank} hangs")
            try:
                outcomes.append(pipe.recv())
            except EOFError:
                outcomes.append(None)
        return outcomes

    def run(self, function, arguments):
        outcomes = self.attempt(function, arguments)
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                self.close()
                raise outcome
        return outcomes

    def call(self, name, *divided, **options):
        """Each rank's result. An argument is a list of NumPy parts, which become tensors."""
        each_rank = zip(*divided, strict=True)
        return self.run(call, [(name, self.device, parts, options) for parts in each_rank])

    def close(self):
        for process in self.processes:
            process.kill()
            process.join()
        self.processes, self._pipes, self._current = [], [], None


def call(name, device, parts, options):
    """On a rank. With no device, the parts are passed as they are."""
    if device is None:
        return getattr(upd, name)(*parts, **options)
    tensors = Cuda("cuda:0" if device == "cuda" else "cpu")
    given = tensors.put(parts)
    try:
        return tensors.get(getattr(upd, name)(*given, **options))
    finally:
        for before, after in zip(arrays_of(parts), arrays_of(tensors.get(given)), strict=True):
            assert before.tobytes() == after.tobytes(), "an input was changed"


def divided(whole, lengths):
    ends = np.cumsum(lengths)
    return [
        each(lambda a, s=slice(end - n, end): a[s], whole)
        for n, end in zip(lengths, ends, strict=True)
    ]


def joined(parts):
    if isinstance(parts[0], tuple):
        return tuple(map(joined, zip(*parts, strict=True)))
    return np.concatenate(parts, casting="no")


def _join(store, rank, size, transport, timeout):
    if dist.is_initialized():
        dist.destroy_process_group()
    options = {"rank": rank, "world_size": size, "timeout": timedelta(seconds=timeout)}
    dist.init_process_group(transport, f"file://{store}", **options)


def _serve(pipe):
    os.environ.update(LOOPBACK, UPSWEEP_NUM_THREADS="1", XLA_PYTHON_CLIENT_PREALLOCATE="false")
    torch.set_num_threads(1)
    while True:
        function, arguments = pipe.recv()
        try:
            pipe.send(function(*arguments))
        except Exception as error:
            pipe.send(error)
