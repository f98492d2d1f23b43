"""PyTorch's own samples, for the direct functions and for the routes."""

import pytest

from tests.torch import operator_cases, opinfo, row_cases

MODULES = (operator_cases, row_cases)
NAMES = [case.name for module in MODULES for case in module.CASES]
SHARES = 4  # of the operators, since one type's kernels take minutes to compile
ON_A_CARD = (
    "float32",
    "int64,bool",
    "bfloat16",
    "float16",
    "float64",
    "int32,int16",
    "int8,uint8",
    "uint16,uint32,uint64,complex64,complex128",
)


def _passed(device, dtypes="", names=NAMES):
    """How many samples each operator had. One process serves all, as the import is slow."""
    modules = ",".join(module.__name__ for module in MODULES)
    reports = opinfo.run_apart(device, modules, dtypes, names)
    assert list(reports) == names
    failures = [f"{name}, {each}" for name in reports for each in reports[name]["failures"]]
    assert not failures, "\n\n".join(failures[:10])
    return [report["checks"].get("direct", 0) for report in reports.values()]


def test_the_samples_agree_on_the_cpu(request):
    if "cpu" not in request.config.getoption("backends"):
        pytest.skip("the CPU was not asked for")
    assert all(_passed("cpu"))


@pytest.mark.gpu_only
@pytest.mark.parametrize("share", range(SHARES))
@pytest.mark.parametrize("dtypes", ON_A_CARD)
def test_the_samples_agree_on_a_card(dtypes, share):
    assert any(_passed("cuda", dtypes, NAMES[share::SHARES]))
