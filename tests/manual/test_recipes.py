"""Each recipe of the manual agrees with Polars."""

import numpy as np
import pytest

from benchmarks.harness import loops
from benchmarks.harness.measure import Refused

recipes = pytest.importorskip("benchmarks.recipes", exc_type=ModuleNotFoundError)


@pytest.mark.parametrize("recipe", recipes.RECIPES, ids=lambda recipe: recipe.name)
@pytest.mark.parametrize("n", [9, 3000, 70_000])
def test_a_recipe_agrees_with_polars(recipe, n):
    for keys in recipes.KEYS:
        inputs = recipe.inputs(keys, n)
        recipes.check(recipe, recipe.ours(*inputs), recipe.query(*inputs).collect())


def test_running_counts_and_ranks_of_nans():
    page = recipes.from_the_page()
    assert page["running_sums"](np.array([1, 2, 1]), np.ones(3, bool)).tolist() == [1, 1, 2]
    assert page["ranks"](np.array([np.nan, 1, np.nan])).tolist() == [2, 1, 2]


def test_a_join_with_an_empty_side():
    join, some = recipes.from_the_page()["inner_join"], np.arange(3)
    for sides in (some, some[:0]), (some[:0], some):
        assert [len(rows) for rows in join(*sides)] == [0, 0]


def test_the_benchmark_times_only_right_results(monkeypatch, capsys):
    monkeypatch.setitem(loops.TURN, "cpu", 1e-9)
    assert recipes.main(["ranks", "--size", "1000"]) == 0
    assert capsys.readouterr().out.splitlines()[-1].count("x (") == len(recipes.KEYS)
    monkeypatch.setitem(recipes.from_the_page(), "ranks", np.argsort)
    with pytest.raises(Refused):
        recipes.main(["ranks", "--size", "1000"])
