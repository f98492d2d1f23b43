from tests.cpu.processes import output_of, run_python, start_python

# Prints how many kernels it compiled.
SCANS = """
    from llvmlite.binding import TargetMachine
    emit, emitted = TargetMachine.emit_object, []
    TargetMachine.emit_object = lambda *arguments: emitted.append(1) or emit(*arguments)
    for dtype in np.random.permutation(["i2", "i4", "f8"]):
        x = np.arange(99).astype(dtype)
        assert (core.scan(x, core.add(dtype)) == x.cumsum()).all()
    print(len(emitted))
"""

ARGSORT = """
    assert core.argsort(np.array([5, 7, 5, 1])).tolist() == [3, 0, 2, 1]
    print("numba" in sys.modules)
"""


def test_racing_processes_fill_the_cache_and_damage_is_repaired(tmp_path):
    for process in [start_python(SCANS, UPSWEEP_CACHE_DIR=tmp_path) for _ in range(3)]:
        output_of(process)
    first, second, third = (tmp_path / "cpu").iterdir()
    assert run_python(SCANS, UPSWEEP_CACHE_DIR=tmp_path) == "0"

    first.write_bytes(first.read_bytes()[:200])
    second.write_bytes(third.read_bytes())
    assert run_python(SCANS, UPSWEEP_CACHE_DIR=tmp_path) == "2"
    assert run_python(SCANS, UPSWEEP_CACHE_DIR=tmp_path) == "0"


def test_a_read_only_cache_only_costs_compiles(tmp_path):
    # Permissions would not stop root.
    read_only = """
    import errno, os
    def refuse_writes(event, arguments):
        if event == "open" and arguments[2] & os.O_CREAT:
            raise OSError(errno.EROFS, "Read-only file system")
    sys.addaudithook(refuse_writes)
    """
    assert run_python(read_only + SCANS, UPSWEEP_CACHE_DIR=tmp_path) == "3"
    assert not list((tmp_path / "cpu").iterdir())


def test_numba_is_needed_once_whatever_its_settings(tmp_path):
    settings = {"NUMBA_DISABLE_JIT": 1, "NUMBA_OPT": 0, "NUMBA_BOUNDSCHECK": 1}
    assert run_python(ARGSORT, UPSWEEP_CACHE_DIR=tmp_path, **settings) == "True"
    assert run_python(ARGSORT, UPSWEEP_CACHE_DIR=tmp_path) == "False"
