import os

import numpy as np
import pytest

from upsweep.backends.cpu.runtime import threads as settings
from upsweep.backends.cpu.runtime.quota import cpu_quota
from upsweep.backends.cpu.runtime.threads import get_num_threads, recent_num_threads


@pytest.fixture(autouse=True)
def _nothing_is_set(threads, monkeypatch):
    monkeypatch.delenv("UPSWEEP_NUM_THREADS", raising=False)


def test_a_call_overrides_the_environment(threads, monkeypatch):
    monkeypatch.setenv("UPSWEEP_NUM_THREADS", " 37 ")
    assert get_num_threads() == 37
    threads(np.int8(5))
    assert repr(get_num_threads()) == "5"


@pytest.mark.parametrize(
    ("n", "error"),
    [(0, ValueError), (-2, ValueError), (2.0, TypeError), ("2", TypeError), (True, TypeError)],
)
def test_a_bad_count_is_refused_and_changes_nothing(threads, n, error):
    threads(5)
    with pytest.raises(error, match="set_num_threads: n must be"):
        threads(n)
    assert get_num_threads() == 5


@pytest.mark.parametrize("text", ["0", "-1", "many", "1.5"])
def test_a_bad_variable_is_named(text, monkeypatch):
    monkeypatch.setenv("UPSWEEP_NUM_THREADS", text)
    with pytest.raises(ValueError, match=f"UPSWEEP_NUM_THREADS .* not '{text}'"):
        get_num_threads()


@pytest.mark.parametrize(("quota", "expected"), [(None, 6), (4, 4), (9, 6)])
def test_the_default_is_the_lesser_of_affinity_and_quota(quota, expected, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)), raising=False)
    monkeypatch.setattr(settings, "_container_quota", lambda: quota)
    assert get_num_threads() == expected


def test_calls_hear_of_a_new_setting_at_once_and_of_a_new_default_soon(threads, monkeypatch):
    monkeypatch.setattr(settings, "_expiry", 0.0)
    for second, count in enumerate([7, 3]):
        monkeypatch.setattr(settings, "monotonic", lambda second=second: second)
        monkeypatch.setenv("UPSWEEP_NUM_THREADS", str(count))
        assert recent_num_threads() == count
    threads(5)
    assert recent_num_threads() == 5


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/", {"cpu.max": "max 100000\n"}, None),
        ("0::/pod/app", {"pod/cpu.max": "1000 100000", "pod/app/cpu.max": "800000 100000"}, 1),
        ("0::/not/mounted", {"cpu.max": "200000 100000"}, 2),
        (
            "5:cpuset:/\n4:cpu,cpuacct:/job",
            {
                "cpu,cpuacct/job/cpu.cfs_quota_us": "400000\n",
                "cpu,cpuacct/job/cpu.cfs_period_us": "100000\n",
                "cpu,cpuacct/cpu.cfs_quota_us": "-1\n",
                "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
            },
            4,
        ),
        (None, {}, None),
    ],
)
def test_container_quotas(membership, files, expected, tmp_path):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    if membership:
        (tmp_path / "membership").write_text(membership)
    assert cpu_quota(tmp_path / "membership", tmp_path) == expected
