import pytest

pytest.register_assert_rewrite("tests.audit.workshop")

from tests.audit.workshop import SHARED_CACHE, Workshop  # noqa: E402


@pytest.fixture(scope="session")
def workshop(tmp_path_factory):
    return Workshop(tmp_path_factory.mktemp("workshop"))


@pytest.fixture
def pair(workshop, tmp_path):
    """Two libraries that share `cub::PtxVersion()::cache`."""
    return workshop.pair(tmp_path / "pair", SHARED_CACHE)
