"""Runs PyTorch's own OpInfo samples: `python -m tests.torch.opinfo cpu|cuda MODULES [NAME...]`.

Each of the modules, joined by commas, has a list `CASES`. `UPSWEEP_TEST_DTYPES` may be "all" or a
list such as "int8,float16".

Importing PyTorch's test machinery changes its global settings, so this
has a process of its own. The last line printed is JSON: each case's types, checks and failures.
"""

import importlib
import json
import os
import subprocess
import sys
import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import upsweep as up
import upsweep.torch as ut
from upsweep.torch import routing


@dataclass
class Case:
    name: str  # the OpInfo's full name
    ours: Callable
    in_place: Callable | None = None
    # PyTorch, held to our choice where it leaves one. By default the OpInfo's own function.
    reference: Callable | None = None
    # Those run by default, as each costs a compile. A GPU runs all that PyTorch has.
    dtypes: tuple = (torch.float32, torch.int64)
    # True for a sample, or a sample of an error, that shows a difference listed in the docs.
    differs: Callable = lambda sample: False
    tolerances: dict = field(default_factory=dict)  # dtype: (rtol, atol)
    routed: bool = True  # `enable()` must serve some of the samples


def run_apart(device: str, modules: str, dtypes: str, names: list) -> dict:
    command = [sys.executable, "-m", __name__, device, modules, *names]
    environment = {**os.environ, "UPSWEEP_TEST_DTYPES": dtypes}
    done = subprocess.run(
        command, capture_output=True, text=True, cwd=Path(__file__).parents[2], env=environment
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout.splitlines()[-1])


class Trial:
    def __init__(self, case: Case, device: str) -> None:
        self.case, self.device, self.info = case, device, _infos()[case.name]
        self.reference = case.reference or self.info.op
        self.checks, self.failures = Counter(), []

    def run(self) -> dict:
        ut.routed_calls(reset=True)
        for dtype in self.dtypes():
            tracked = dtype in self.info.supported_backward_dtypes(self.device)
            tracked &= self.info.supports_autograd and (dtype.is_floating_point or dtype.is_complex)
            for sample in self.info.sample_inputs(self.device, dtype, requires_grad=tracked):
                if not self.case.differs(sample):
                    self.try_sample(sample, dtype)
        for error in self.info.error_inputs(self.device) if self.info.error_inputs_func else ():
            if not self.case.differs(error.sample_input):
                self.attempt("error", error.sample_input, self.refuses, error)
        if (
            self.checks["routed"]
            and not ut.routed_calls()
            and {*self.dtypes()} & {*self.case.dtypes}
        ):
            self.failures.append("no sample was routed")
        dtypes = list(map(str, self.dtypes()))
        return {"dtypes": dtypes, "checks": self.checks, "failures": self.failures}

    def dtypes(self) -> list:
        supported = sorted(self.info.supported_dtypes(self.device) - {torch.complex32}, key=str)
        chosen = os.environ.get("UPSWEEP_TEST_DTYPES", "")
        if chosen == "all":
            return supported
        wanted = [getattr(torch, name) for name in chosen.split(",") if name] or self.case.dtypes
        return [dtype for dtype in supported if dtype in wanted]

    def try_sample(self, sample, dtype) -> None:
        rtol, atol = self.case.tolerances.get(dtype, (None, None))
        expected = _outcome(self.reference, sample)

        def agrees(function, expected=expected, routed=False):
            before = ut.routed_calls()
            with ut.enabled(self.device if routed else (), randperm=True):
                found = _outcome(function, sample)
            if routed and self.case.reference and ut.routed_calls() == before:
                return  # PyTorch's own answer, which need not be our choice
            torch.testing.assert_close(found, expected, rtol=rtol, atol=atol, equal_nan=True)

        forms = {"direct": (self.case.ours, False), "routed": (self.info.op, True)}
        for form, (function, routed) in forms.items():
            if routed and not self.case.routed:
                continue
            self.attempt(form, sample, agrees, function, expected, routed)
            if self.info.supports_out and not sample.kwargs.get("as_tuple"):
                into = _into(function, expected["results"])
                plain = _outcome(_into(self.reference, expected["results"]), sample)
                self.attempt(f"{form}, out=", sample, agrees, into, plain, routed)
            in_place = self.info.inplace_variant if routed else self.case.in_place
            keeps_type = in_place and expected["results"][0].dtype == sample.input.dtype
            if keeps_type and not sample.broadcasts_input:
                self.attempt(
                    f"{form}, in place", sample, agrees, _on_copy(in_place), expected, routed
                )

    def refuses(self, error) -> None:
        sample = error.sample_input
        try:
            self.case.ours(sample.input, *sample.args, **sample.kwargs)
            up.synchronize()
        except error.error_type:
            return
        raise AssertionError(f"no {error.error_type.__name__}: {error.error_regex}")

    def attempt(self, form: str, sample, check, *arguments) -> None:
        self.checks[form] += 1
        try:
            check(*arguments)
        except Exception:
            self.failures.append(f"{form}: {sample.summary()}\n{traceback.format_exc(-3)}")


@cache
def _infos() -> dict:
    from torch.testing._internal.common_methods_invocations import op_db

    return {info.full_name: info for info in op_db}


def _copy(tensor):
    """The same values and strides, so that a call may change its arguments."""
    if tensor.layout != torch.strided or tensor.is_conj() or tensor.is_neg():
        return tensor.detach().clone().requires_grad_(tensor.requires_grad)
    storage = tensor.untyped_storage().clone()
    copy = tensor.new_empty(0).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
    return copy.requires_grad_(tensor.requires_grad)


def _outcome(function, sample) -> dict:
    """The results, the gradients of a seeded projection of them, and the arguments afterwards."""
    given = tree_map_only(torch.Tensor, _copy, (sample.input, sample.args, sample.kwargs))
    results = tree_leaves(function(given[0], *given[1], **given[2]))
    tensors = [leaf for leaf in tree_leaves(given) if isinstance(leaf, torch.Tensor)]
    outputs, gradients = [result for result in results if result.requires_grad], []
    if outputs:
        seeded = torch.Generator().manual_seed(0)
        weights = [torch.randint(-3, 4, o.shape, generator=seeded).to(o) for o in outputs]
        inputs = [tensor for tensor in tensors if tensor.requires_grad]
        gradients = torch.autograd.grad(outputs, inputs, weights, allow_unused=True)
        gradients = [g.to_dense() if g is not None else None for g in gradients]
    return {"results": results, "gradients": gradients, "arguments": tensors}


def _into(function, like):
    """The `out=` form, given empty tensors that it must resize."""

    def call(*arguments, **options):
        out = [result.new_empty(0) for result in like]
        with torch.no_grad():
            returned = function(*arguments, **options, out=tuple(out) if out[1:] else out[0])
        assert all(a is b for a, b in zip(tree_leaves(returned), out, strict=True))
        return out

    return call


def _on_copy(in_place):
    def call(target, *arguments, **options):
        copy = target.clone()
        assert in_place(copy, *arguments, **options) is copy
        return copy

    return call


def main(device: str, modules: str, *names: str) -> None:
    warnings.simplefilter("ignore")
    routing.any_size = True
    reports = {}
    cases = [case for name in modules.split(",") for case in importlib.import_module(name).CASES]
    for case in cases:
        if case.name in names or not names:
            report = reports[case.name] = Trial(case, device).run()
            print(case.name, dict(report["checks"]), len(report["failures"]), "failed", flush=True)
            print(*report["failures"][:3], sep="\n", end="", flush=True)
    print(json.dumps(reports))


if __name__ == "__main__":
    main(*sys.argv[1:])
