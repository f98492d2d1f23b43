from tests.cpu.processes import run_python

ARGSORT = """
    assert core.argsort(np.array([5, 7, 5, 1])).tolist() == [3, 0, 2, 1]
    print("numba" in sys.modules)
"""


def test_numba_is_needed_once_whatever_its_settings(tmp_path):
    settings = {"NUMBA_DISABLE_JIT": 1, "NUMBA_OPT": 0, "NUMBA_BOUNDSCHECK": 1}
    assert run_python(ARGSORT, UPSWEEP_CACHE_DIR=tmp_path, **settings) == "True"
    assert run_python(ARGSORT, UPSWEEP_CACHE_DIR=tmp_path) == "False"
