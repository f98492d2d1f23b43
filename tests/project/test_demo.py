import sys

import pytest

from examples import word_index


@pytest.fixture
def demo(monkeypatch, tmp_path):
    (tmp_path / "a.py").write_text("spam = 1\n\neggs(spam, spam)\n")
    (tmp_path / "b.py").write_text("")
    (tmp_path / "c.py").write_bytes(b"# \xff\nham = spam")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["word_index.py", "--folder", str(tmp_path), *arguments])
        word_index.main()

    return run


@pytest.mark.parametrize(
    ("word", "places"),
    [("spam", ["a.py:1", "a.py:3", "a.py:3", "c.py:2"]), ("ham", ["c.py:2"]), ("toast", [])],
)
def test_a_word_is_found_where_it_stands(demo, capsys, word, places):
    demo(word)
    summary, times, found = capsys.readouterr().out.split("\n\n")
    assert summary == "6 tokens of 3 words in 3 files"
    assert [line.split()[0] for line in times.splitlines()] == ["NumPy", "Upsweep"]
    assert found.splitlines() == [f"Uses of {word!r}: {len(places)}", *(f"  {p}" for p in places)]


def test_a_wrong_index_is_refused(demo, monkeypatch):
    monkeypatch.setattr(word_index.up, "scan", lambda counts: counts)
    with pytest.raises(SystemExit, match="differs from NumPy's"):
        demo()


def test_a_folder_without_words_is_refused(demo, capsys, tmp_path):
    with pytest.raises(SystemExit):
        demo("--folder", str(tmp_path / "absent"))
    assert "there are no words" in capsys.readouterr().err


def test_it_indexes_the_standard_library(python):
    output = python("examples/word_index.py")
    assert "the same index" in output
    assert "heapq.py:" in output
