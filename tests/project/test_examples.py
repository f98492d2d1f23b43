"""Each example checks itself against another library, and notices when Upsweep is wrong."""

from importlib import import_module

import pytest

import upsweep as up
from tests.manual.pages import ROOT

EXAMPLES = sorted(path.stem for path in ROOT.glob("examples/*.py"))
TESTED_ELSEWHERE = ("distributed_sort", "word_index")  # test_programs.py and test_demo.py
DOWNLOAD_A_MODEL = ("seeded_generation",)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu_only)])
@pytest.mark.parametrize("name", sorted(set(EXAMPLES) - {*TESTED_ELSEWHERE, *DOWNLOAD_A_MODEL}))
def test_it_agrees_with_the_other_library(name, device, capsys):
    import_module(f"examples.{name}").main(device)
    assert capsys.readouterr().out


@pytest.mark.gpu_only
def test_the_recommender_is_large_enough_to_be_routed(capsys):
    import_module("examples.recommender").main("cuda")
    assert "_embedding_bag_dense_backward" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("voxel_downsample", "group_reduce"),
        ("splat_binning", "sort_by_key"),
        ("graph_search", "sort"),
        ("join_and_group", "group_reduce"),
        ("top_p_sampling", "sample"),
    ],
)
def test_it_notices_a_wrong_result(name, function, monkeypatch):
    def spoiled(*arguments, **options):
        last = result = right(*arguments, **options)
        while isinstance(last, tuple):
            last = last[-1]
        last.data[0] += 1
        return result

    right = getattr(up, function)
    monkeypatch.setattr(up, function, spoiled)
    with pytest.raises(AssertionError):
        import_module(f"examples.{name}").main("cpu")


def test_the_manual_lists_them_all():
    page = (ROOT / "docs" / "examples.md").read_text()
    assert [name for name in EXAMPLES if f"(../examples/{name}.py)" not in page] == []
