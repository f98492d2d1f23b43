"""`--env`, on `site-packages` folders laid out as installers do."""

import json
import os
import shutil
import sys

import pytest

from tests.audit.workshop import audit, failing, make_wheel

FINDER = "import __editable___ext_finder; __editable___ext_finder.install()"


@pytest.fixture
def site(tmp_path, monkeypatch):
    (site := tmp_path / "site-packages").mkdir()
    standard = [
        entry
        for entry in sys.path
        if entry.startswith(sys.base_prefix) and "-packages" not in entry
    ]
    audit(site)  # imports everything while that is still possible
    monkeypatch.setattr(sys, "path", [str(tmp_path), str(site), *standard])
    return site


def install(site, name, members):
    shutil.unpack_archive(make_wheel(site.parent / f"{name}-1-any.whl", members), site, "zip")


def install_editable(site, project, line, *, editable=True):
    link = json.dumps({"url": project.as_uri(), "dir_info": {"editable": editable}})
    members = {"ext-1.dist-info/direct_url.json": link, "__editable__.ext-1.pth": f"{line}\n"}
    install(site, "ext", {name: text.encode() for name, text in members.items()})


def test_two_distributions_in_one_folder_are_two_builds(pair, site):
    for name, library in zip("pq", pair, strict=True):
        install(site, name, {f"space/{name}.so": library, "space/__init__.py": b""})
    status, report = audit("--env")
    assert status == 1
    assert [library["project"] for library in report["libraries"]] == ["p", "q"]


@pytest.mark.parametrize("way", ["path", "import hook", "setup.py develop"])
def test_an_editable_install_is_audited(workshop, pair, site, tmp_path, way):
    project = tmp_path / "my größe"
    install(site, "torch", {"torch/liba.so": pair[0]})
    os.renames(pair[1], extension := project / "src/ext/libb.so")
    for foreign in ".tox", "venv":
        (project / foreign).mkdir()
        shutil.copy(extension, project / foreign / "libother.so")
    (project / "venv/pyvenv.cfg").touch()
    if way == "setup.py develop":
        (site / "easy-install.pth").write_text(f"# comment\n\n../{project.name}/src\n", "utf-8")
    else:
        install_editable(site, project, project / "src" if way == "path" else FINDER)
    libraries = site / "torch/liba.so", extension
    assert workshop.load(os.RTLD_NOW, *libraries) == {"a": 1, "b": 1}
    status, report = audit("--env")
    assert (status, failing(report)[0]["libraries"]) == (1, list(map(str, libraries)))


def test_the_source_of_an_ordinary_install_is_not_audited(pair, site):
    install_editable(site, pair[0].parent, "", editable=False)
    assert audit("--env")[1]["libraries"] == []


@pytest.mark.parametrize(("built_in", "status"), [("project", 0), ("another", 1)])
def test_an_install_never_meets_its_own_build_folder(pair, site, tmp_path, built_in, status):
    link = json.dumps({"url": (tmp_path / "project").as_uri(), "dir_info": {}}).encode()
    install(site, "ext", {"ext/_C.abi3.so": pair[0], "ext-1.dist-info/direct_url.json": link})
    os.renames(pair[1], tmp_path / built_in / "build/_C.abi3.so")
    assert audit("--env", tmp_path / built_in)[0] == status


def test_an_editable_install_whose_project_is_gone_is_named(site, tmp_path):
    install_editable(site, tmp_path / "gone", FINDER)
    [skipped] = audit("--env")[1]["skipped"]
    assert skipped["path"] == str(tmp_path / "gone")
