"""Every public name has a docstring, and its example runs. So do those of the manual."""

import doctest
import inspect
from pathlib import Path

import numpy as np
import pytest

import upsweep as up

PUBLIC = {name: getattr(up, name) for name in up.__all__} | {
    f"views.{name}": getattr(up.views, name) for name in up.views.__all__
}
DOCUMENTED = {
    name: value
    for name, value in PUBLIC.items()
    if inspect.isfunction(value) or inspect.isclass(value)
}


@pytest.mark.parametrize("name", DOCUMENTED)
def test_the_example_runs(name):
    runner, report = doctest.DocTestRunner(), []
    for test in doctest.DocTestFinder().find(DOCUMENTED[name], name, globs={"np": np, "up": up}):
        runner.run(test, out=report.append)
    assert runner.tries, "there is no example"
    assert not runner.failures, "".join(report)


@pytest.mark.parametrize(
    "page",
    [
        "../README.md",
        "usage.md",
        "views.md",
        "lengths.md",
        "groups.md",
        "sorted.md",
        "segments.md",
        "random.md",
    ],
)
def test_the_manuals_examples_run(page):
    text = (Path(__file__).parents[2] / "docs" / page).read_text().replace("```", "")
    test = doctest.DocTestParser().get_doctest(text, {"np": np, "up": up}, page, page, 0)
    runner, report = doctest.DocTestRunner(), []
    runner.run(test, out=report.append)
    assert runner.tries
    assert not runner.failures, "".join(report)
