"""The site builds with no warning, and its reference has every public name."""

import html
import re
from importlib import import_module

import pytest

from tests.manual.pages import PAGES, ROOT, shell

pytest.importorskip("mkdocs")


def test_the_site_builds_strictly_and_has_every_public_name(tmp_path):
    done = shell(f"python -m mkdocs build --strict --site-dir {tmp_path}", ROOT)
    assert done.returncode == 0, done.stdout
    for page in "upsweep", "views", "torch", "distributed":
        module = import_module("upsweep" if page == "upsweep" else f"upsweep.{page}")
        text = (tmp_path / "reference" / f"{page}.html").read_text()
        headings = set(re.findall(rf'<h2 id="{module.__name__}\.(\w+)"', text))
        assert headings == set(module.__all__) - {"views"}
        assert "<blockquote>" not in text
    assert "<code>&amp; | ^ ~" in (tmp_path / "functions.html").read_text()
    assert "def downsample(points, side):" in html.unescape(
        re.sub("<.*?>", "", (tmp_path / "source/examples/voxel_downsample.py.html").read_text())
    )


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES[1:] if f"]({page})" not in readme] == []
