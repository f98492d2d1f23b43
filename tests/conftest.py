"""Runs each test that asks for a back end on every one named by `--backends`."""

import gc
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

from tests.devices import NAMES, Backend, Emulator, open_backend
from upsweep.backends.cuda import runtime
from upsweep.replay import store

# An example may have to compile a kernel, so none has a deadline.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.differing_executors],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--backends",
        default="cpu,emulator",
        help=f"any of {','.join(NAMES)}; one that cannot run here fails the run",
    )
    parser.addoption(
        "--replay", choices=[mode.value for mode in store.Mode], help="as UPSWEEP_REPLAY"
    )
    parser.addoption("--huge", action="store_true", help="run only the tests marked `huge`")


def _chosen(config) -> list[str]:
    return config.getoption("backends").split(",")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu_only: needs a real GPU, so runs only on `cuda`")
    config.addinivalue_line("markers", "sanitize: short enough to run under compute-sanitizer")
    config.addinivalue_line("markers", "huge: takes minutes or many gigabytes, so needs --huge")
    if config.getoption("replay"):
        store.mode = store.Mode(config.getoption("replay"))
    for name in _chosen(config):
        if name not in NAMES:
            raise pytest.UsageError(f"--backends takes any of {','.join(NAMES)}, not {name!r}")
        try:
            open_backend(name)
        except Exception as error:
            raise pytest.UsageError(f"the {name} back end cannot run: {error}") from error


def pytest_generate_tests(metafunc):
    for fixture, names in (("backend", NAMES), ("gpu", NAMES[1:])):
        if fixture in metafunc.fixturenames:
            metafunc.parametrize(fixture, names, indirect=True)


def pytest_collection_modifyitems(config, items):
    def can_run(item) -> bool:
        if bool(item.get_closest_marker("huge")) != config.getoption("huge"):
            return False
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        needed = {parameters[fixture] for fixture in ("backend", "gpu") if fixture in parameters}
        if item.get_closest_marker("gpu_only"):
            return needed <= {"cuda"} and "cuda" in _chosen(config)
        return needed <= set(_chosen(config))

    config.hook.pytest_deselected(items=[item for item in items if not can_run(item)])
    items[:] = filter(can_run, items)


@pytest.fixture(scope="session")
def backend(request) -> Backend:
    return open_backend(request.param)


@pytest.fixture(scope="session")
def gpu(request) -> Backend:
    """The emulator or the GPU."""
    return open_backend(request.param)


@pytest.fixture
def emulator(monkeypatch):
    """A new emulated GPU, as the current one."""
    return _make_current(Emulator(), monkeypatch)


@pytest.fixture
def current_gpu(gpu, monkeypatch):
    return _make_current(gpu, monkeypatch) if gpu.name == "emulator" else gpu


@pytest.fixture(params=["host", "pinned", "device", "managed"])
def memory(request, current_gpu):
    return request.param


def _make_current(emulator, monkeypatch):
    monkeypatch.setattr(runtime, "current_ordinal", lambda: emulator.ordinal)
    monkeypatch.setattr(runtime, "locate", lambda address: ("device", emulator.ordinal))
    return emulator


@pytest.fixture(autouse=True)
def _no_plan_is_left():
    """A plan has taken the tuning for constant, and a test may have patched that."""
    store.forget()


@pytest.fixture(autouse=True)
def _no_error_is_left_on_a_gpu():
    """Such an error would be raised in some later test, and blamed on that one."""
    yield
    left = []
    for device in list(runtime.opened.values()):
        device.synchronize()
        left += iter(lambda device=device: device.take_error(None), None)
    assert not left, "the test left an error in the data unread"


@pytest.fixture
def no_collector():
    """Keeps the cycle collector from running at some line of the test.

    It would hide a cycle. It also runs other libraries' callbacks and finalizers, and Python
    drops a Ctrl-C that lands in one.
    """
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def python(pytestconfig):
    """Runs a new interpreter in the repository's root, and returns what it printed."""

    def run(*arguments, status=0, **options):
        command = [sys.executable, *map(str, arguments)]
        options = {"cwd": pytestconfig.rootpath, "capture_output": True, "text": True, **options}
        done = subprocess.run(command, **options)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr if status else done.stdout

    return run
