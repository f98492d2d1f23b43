"""The thread's float mode, and the symbols that kernels take from the system."""

import numpy as np
import pytest
from llvmlite import binding as llvm

import upsweep as up
from tests.backends.cpu.processes import run_python
from upsweep.backends.cpu import subnormals
from upsweep.backends.cpu.codegen.emitter import WORD, Emitter

TINY = np.random.default_rng(0).permutation(np.arange(1, 2**19, dtype=np.uint32)).view(np.float32)

CALLS = {
    "count": up.count,
    "sort": up.sort,
    "short sort": lambda x: up.sort(x[:1000]),
    "topk": lambda x: up.topk(x, 3000).values,
    "scan": up.scan,
    "unique": up.unique_values,
    "histogram": lambda x: up.histogram(x, 4)[0],
    "captured number": lambda x: up.count(x, lambda v: v > 1e-42),
    "init": lambda x: up.reduce(x[:9], up.maximum, init=1e-39),
    "constant": lambda x: up.copy(up.views.constant(1e-42, 2, dtype=x.dtype), like=x),
}


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    yield torch
    torch.set_flush_denormal(False)


def is_flushing():
    return not TINY[0] + TINY[0]


@pytest.mark.parametrize("name", CALLS)
def test_a_thread_that_flushes_subnormals_gets_the_same_bits(backend, torch, name):
    x = backend.put(TINY[:5000] if backend.name == "emulator" else TINY)
    assert torch.set_flush_denormal(True)
    found = CALLS[name](x)
    assert is_flushing()
    torch.set_flush_denormal(False)
    assert backend.get(found).tobytes() == backend.get(CALLS[name](x)).tobytes()


def test_the_mode_is_restored_after_an_error(torch):
    torch.set_flush_denormal(True)
    with pytest.raises(IndexError):
        up.gather(TINY, [-(2**40)])
    assert is_flushing()


@pytest.mark.parametrize("first", ["jax.jit(up.count)(x).block_until_ready()", "flushing()"])
def test_the_pool_does_not_inherit_the_mode(torch, first):
    pytest.importorskip("jax")
    script = f"""
        import jax, torch, upsweep as up
        def flushing():
            torch.set_flush_denormal(True)
            up.count(x)
            torch.set_flush_denormal(False)
        x = np.full(2**22, 1e-42, np.float32)
        {first}
        print({{int(up.count(x)) for _ in range(20)}})
    """
    assert run_python(script, UPSWEEP_NUM_THREADS=4, JAX_PLATFORMS="cpu") == "{4194304}"


@pytest.mark.parametrize("triple", ["aarch64-unknown-linux-gnu", "arm64-apple-darwin"])
def test_the_mode_is_set_on_arm(triple):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine()
    code = machine.emit_assembly(llvm.parse_assembly(str(subnormals.exchanging(triple).module)))
    assert [line.split()[0] for line in code.splitlines() if "FPCR" in line] == ["mrs", "msr"]


def test_a_missing_symbol_is_an_error_each_time(capfd):
    for _ in range(2):
        emitter = Emitter(parameters=0)
        emitter.call("upsweep_has_no_such_function", WORD)
        with pytest.raises(RuntimeError, match="C library lacks"):
            emitter.finish()
        assert "upsweep_has_no_such_function" in capfd.readouterr().err
    assert up.transform(lambda v: np.exp(v) + 41, np.zeros(1)) == 42


def test_on_windows_a_scan_yields_by_its_own_function():
    script = """
        import importlib, upsweep as up
        from upsweep.backends.cpu.codegen import team
        from upsweep.backends.cpu.runtime import compiler
        sys.platform, real = "win32", sys.platform
        importlib.reload(team)
        sys.platform = real
        def show(module):
            print("SwitchToThread" in str(module), "sched_yield" in str(module))
            sys.exit()
        compiler.from_module = show
        up.scan(np.arange(3))
    """
    assert run_python(script) == "True False"
