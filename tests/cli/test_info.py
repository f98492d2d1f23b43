import os
import re

import numpy as np
import pytest
from typer.testing import CliRunner

import upsweep as up
from upsweep.backends.cuda.runtime import gpu
from upsweep.backends.cuda.runtime.installation import missing_driver
from upsweep.cli import app


def fields(output):
    return dict(re.split(r"  +", line, maxsplit=1) for line in output.splitlines())


def info():
    result = CliRunner().invoke(app, ["info"], catch_exceptions=False)
    assert result.exit_code == 0
    return fields(result.output)


def test_it_shows_versions_and_settings(python, tmp_path):
    settings = {"UPSWEEP_NUM_THREADS": "3", "UPSWEEP_CACHE_DIR": str(tmp_path)}
    shown = fields(python("-m", "upsweep", "info", env=os.environ | settings))
    assert shown["NumPy"] == np.__version__
    assert shown["CPU threads"] == "3"
    assert shown["Kernel cache"] == str(tmp_path)
    assert re.fullmatch(r"1\d\.\d+", shown["NVRTC"])


def test_the_version_is_that_of_the_changelog(python, pytestconfig):
    changelog = (pytestconfig.rootpath / "CHANGELOG.md").read_text()
    version = re.search(r"^## (\S+)", changelog, re.MULTILINE)[1]
    assert up.__version__ == info()["Upsweep"] == version
    assert python("-m", "upsweep", "--version") == f"upsweep {version}\n"


def test_it_shows_the_version_of_jax():
    assert info()["JAX"] == pytest.importorskip("jax").__version__


def test_a_bad_setting_is_explained(python):
    shown = fields(python("-m", "upsweep", "info", env=os.environ | {"UPSWEEP_NUM_THREADS": "x"}))
    assert "UPSWEEP_NUM_THREADS must be a positive integer" in shown["CPU threads"]


def test_a_missing_extra_gets_the_install_command(python):
    program = "import sys; sys.modules['cuda'] = None; from upsweep.cli import main; main()"
    assert 'pip install "upsweep[cu13]"' in fields(python("-c", program, "info"))["GPU"]


def test_a_missing_driver_is_named(monkeypatch):
    def device_count():
        raise missing_driver()

    monkeypatch.setattr(gpu, "device_count", device_count)
    assert info()["GPU"].startswith("No NVIDIA driver was found: install")


def test_hidden_gpus_are_explained(monkeypatch):
    monkeypatch.setattr(gpu, "device_count", lambda: 0)
    assert "CUDA_VISIBLE_DEVICES" in info()["GPU"]


def test_every_gpu_is_listed_and_an_old_one_is_marked(monkeypatch):
    gpus = [("New", 90, 80 << 30), ("Old", 70, 16 << 30)]
    monkeypatch.setattr(gpu, "device_count", lambda: len(gpus))
    monkeypatch.setattr(gpu, "driver_version", lambda: (13, 0))
    monkeypatch.setattr(gpu, "describe", gpus.__getitem__)
    shown = info()
    assert shown["Driver"] == "CUDA 13.0"
    assert shown["GPU 0"] == "New, sm_90, 80 GiB"
    assert shown["GPU 1"] == "Old, sm_70, 16 GiB (too old: Upsweep needs sm_75 or later)"


@pytest.mark.gpu_only
def test_the_gpu_is_listed():
    import torch

    major, minor = torch.cuda.get_device_capability(0)
    assert info()["GPU 0"].startswith(f"{torch.cuda.get_device_name(0)}, sm_{major}{minor}, ")
