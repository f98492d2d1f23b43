"""PyTorch's own samples, for the direct functions and for the routes."""

import pytest

from tests.torch import operator_cases, opinfo, row_cases

MODULES = (operator_cases, row_cases)
NAMES = [case.name for module in MODULES for case in module.CASES]
SHARES = 4  # of the operators, since one type's kernels take minutes to compile
ON_A_GPU = (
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
    """Each operator's report. One process serves all, as the import is slow."""
    modules = ",".join(module.__name__ for module in MODULES)
    reports = opinfo.run_apart(device, modules, dtypes, names)
    assert list(reports) == names
    failures = [f"{name}, {each}" for name in reports for each in reports[name]["failures"]]
    assert not failures, "\n\n".join(failures[:10])
    return reports


def _sampled(reports):
    return [name for name, report in reports.items() if report["checks"].get("direct")]


def test_the_samples_agree_on_the_cpu(request):
    if "cpu" not in request.config.getoption("backends"):
        pytest.skip("the CPU was not asked for")
    assert _sampled(_passed("cpu")) == NAMES


@pytest.mark.gpu_only
@pytest.mark.parametrize("share", range(SHARES))
@pytest.mark.parametrize("dtypes", ON_A_GPU)
def test_the_samples_agree_on_a_gpu(dtypes, share):
    """Every operator has samples, unless PyTorch has it in none of these types."""
    reports = _passed("cuda", dtypes, NAMES[share::SHARES])
    supported = [name for name, report in reports.items() if report["dtypes"]]
    assert supported
    assert _sampled(reports) == supported
