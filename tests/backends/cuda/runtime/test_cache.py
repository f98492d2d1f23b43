"""Nothing that happens to the cache directory may cost more than a compile."""

import errno
import os
import stat
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from upsweep.backends.cache import DiskCache, cache_root


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("UPSWEEP_CACHE_DIR", str(tmp_path / "root"))
    return tmp_path / "root" / "kernels"


def test_entries_outlive_the_cache_object_and_are_private(directory):
    DiskCache("kernels").put("key", b"code")
    assert DiskCache("kernels").get("key") == b"code"
    assert DiskCache("kernels").get("other") is None
    (entry,) = directory.iterdir()
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (directory.parent, directory, entry)]
    assert modes == [0o700, 0o700, 0o600]


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry: b"",
        lambda entry: entry[:10],
        lambda entry: entry[:-1],
        lambda entry: entry + b"\0",
        lambda entry: entry[:-1] + b"?",
    ],
    ids=["emptied", "cut short", "one byte short", "extended", "altered"],
)
def test_a_damaged_entry_is_a_miss_and_can_be_replaced(directory, damage):
    cache = DiskCache("kernels")
    cache.put("key", b"code")
    (entry,) = directory.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.get("key") is None
    cache.put("key", b"code")
    assert cache.get("key") == b"code"


def test_an_entry_under_another_keys_name_is_a_miss(directory):
    cache = DiskCache("kernels")
    cache.put("a", b"code of a")
    (first,) = directory.iterdir()
    cache.put("b", b"code of b")
    (second,) = set(directory.iterdir()) - {first}
    first.replace(second)
    assert cache.get("b") is None


@pytest.mark.parametrize("refusal", [errno.EROFS, errno.EACCES, errno.ENOSPC])
def test_an_unwritable_directory_still_serves_what_it_holds(directory, monkeypatch, refusal):
    def refuse(*arguments, **options):
        raise OSError(refusal, os.strerror(refusal))

    DiskCache("kernels").put("old", b"code")
    # Permission bits would not stop a test that runs as root.
    monkeypatch.setattr(tempfile, "mkstemp", refuse)
    monkeypatch.setattr(os, "utime", refuse)
    cache = DiskCache("kernels")
    cache.put("new", b"code")
    assert (cache.get("old"), cache.get("new")) == (b"code", None)


def test_a_directory_that_cannot_be_made(directory):
    directory.parent.write_text("a file is in the way")
    cache = DiskCache("kernels")
    cache.put("key", b"code")
    assert cache.get("key") is None


def test_a_directory_that_others_can_write_is_not_trusted(directory):
    DiskCache("kernels").put("key", b"code")
    directory.chmod(0o777)
    with pytest.warns(UserWarning, match="another user can write.*UPSWEEP_CACHE_DIR"):
        assert DiskCache("kernels").get("key") is None


def test_the_least_recently_used_entries_make_room(directory):
    cache = DiskCache("kernels", capacity=3500)
    for key in "abc":
        cache.put(key, bytes(1000))
    for entry in directory.iterdir():
        os.utime(entry, (0, 0))
    assert cache.get("a")
    assert cache.get("c")
    cache.put("d", bytes(1000))
    assert [key for key in "abcd" if cache.get(key)] == ["a", "c", "d"]


def test_racing_writers_never_show_a_reader_half_an_entry(directory):
    payloads = [bytes([number]) * 200_000 for number in range(4)]

    def write_and_read(payload):
        cache = DiskCache("kernels")
        cache.put("key", payload)
        return cache.get("key") in payloads

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(write_and_read, payloads * 10))
    assert len(list(directory.iterdir())) == 1


def test_the_default_place_follows_xdg(tmp_path, monkeypatch):
    monkeypatch.delenv("UPSWEEP_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache_root() == tmp_path / "upsweep"
