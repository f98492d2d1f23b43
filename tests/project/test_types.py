"""A user's type checker knows what a call returns, and sees common mistakes."""

from pathlib import Path

import pytest

pytest.importorskip("mypy")


def test_typical_calls_have_the_types_that_a_user_expects(python):
    """With none of this project's settings, but its cache."""
    calls = Path(__file__).with_name("typed_calls.py")
    options = "--strict", "--follow-imports=silent", "--config-file="
    assert "no issues found" in python("-m", "mypy", *options, calls)
