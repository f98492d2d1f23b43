"""PyTorch's own samples, for the direct functions and for the routes."""

from tests.torch import operator_cases, opinfo

MODULES = (operator_cases,)


def test_every_sample_agrees_with_pytorch(device):
    """One test, so that one process pays for importing the samples."""
    reports = opinfo.run_apart(device, ",".join(module.__name__ for module in MODULES))
    assert list(reports) == [case.name for module in MODULES for case in module.CASES]
    failures = [f"{name}, {each}" for name in reports for each in reports[name]["failures"]]
    assert not failures, "\n\n".join(failures[:10])
    assert all(report["checks"]["direct"] for report in reports.values())
