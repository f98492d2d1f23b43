"""Small kernels, right and wrong, that show what the emulator computes and what it catches."""

import re

import numpy as np
import pytest

from tests.emulator.compiler import native_headers
from tests.emulator.device import EmulatedDevice, KernelFaultError
from tests.emulator.memory import POISON, Allocation
from upsweep.backends.cuda.runtime.device import KernelSource
from upsweep.backends.cuda.runtime.headers import Headers

THREADS = 64
POISON_WORD = POISON * 0x01010101
THREAD = np.arange(THREADS)


def load(body, seed=0):
    text = f"""#include "arch.cuh"
using namespace upsweep;
struct Shared {{ u32 words[{THREADS}]; }};
struct alignas(16) Vector {{ u32 words[4]; }};
constexpr int shared_bytes = sizeof(Shared);
extern "C" __global__ void probe(i64 address) {{
  u32* const out = global_pointer<u32>(address);
  u32* const shared = shared_memory<Shared>().words;
  const int t = thread_index();
  {body}
}}"""
    return EmulatedDevice(seed=seed).load(KernelSource("probe", text, THREADS, 1))


def run(body, blocks=1, seed=0, words=THREADS):
    """The words at `out`, which start as zeros."""
    memory = Allocation(4 * words)
    memory.bytes()[:] = 0
    load(body, seed).launch(0, blocks, [memory.address])
    return memory.bytes().view(np.uint32)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("shuffle_word(t, 5)", THREAD // 32 * 32 + 5),
        ("shuffle_word_up(t, 3)", np.where(THREAD % 32 >= 3, THREAD - 3, THREAD)),
        ("shuffle_word_down(t, 3)", np.where(THREAD % 32 < 29, THREAD + 3, THREAD)),
        ("count_ones(ballot(t < 40))", np.where(THREAD < 32, 32, 8)),
        ("lanes_sharing_bit(t, 1)", np.where(THREAD % 2, 0xAAAAAAAA, 0x55555555)),
        ("to_f32(to_f16(2048.0f + t))", (2048 + THREAD).astype(np.float16)),
        ("shared[t]", POISON_WORD),
    ],
)
def test_built_ins(expression, expected):
    np.testing.assert_array_equal(run(f"out[t] = {expression};"), expected)


@pytest.mark.parametrize(("barrier", "partner"), [("sync_block();", 32), ("sync_warp();", 1)])
@pytest.mark.parametrize("seed", range(3))
def test_only_a_barrier_orders_threads(barrier, partner, seed):
    body = f"shared[t] = t; {barrier} out[t] = shared[t ^ {partner}];"
    np.testing.assert_array_equal(run(body, seed=seed), THREAD ^ partner)
    assert POISON_WORD in run(body.replace(barrier, ""), seed=seed)


def test_copies_land_only_when_awaited():
    body = "if (t == 0) { copy_async<16>(shared, out); out[4] = shared[0];"
    body += "await_copies(); out[5] = shared[0] + 1; }"
    assert run(body)[4:6].tolist() == [POISON_WORD, 1]


def test_the_seed_decides_the_order_of_blocks():
    body = "if (t == 0) out[1 + atomic_add(out, 1u)] = block_index();"
    first, again, other = (run(body, 63, seed)[1:].tolist() for seed in (1, 1, 2))
    assert first == again != other
    assert first != sorted(first) == list(range(63))


def test_resident_blocks_can_wait_for_each_other():
    body = "if (t == 0) atomic_add(out, 1u); while (load_relaxed(out) < block_count()) pause();"
    blocks = load(body).resident_blocks
    assert run(body, blocks)[0] == blocks


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("while (!load_relaxed(out)) pause();", "deadlock: polling at probe.cu:10"),
        ("if (t < 32) sync_block();\nelse sync_block();", "divergent barrier"),
        ("if (t % 2) ballot(true);", "divergent warp exchange: only lanes aaaaaaaa"),
        ("if (t % 2) ballot(true);\nelse sync_warp();", "divergent warp exchange: at"),
        ("out[t] = out[t + 1];", "byte 256 of an allocation of 256 bytes"),
        ("out[t - 1] = 0;", "write just outside an allocation of 256 bytes"),
        ("out[t] = shared[t + 1];", "byte 256 of 256 bytes of shared memory"),
        ("shared[t - 1] = 0;", "write outside the block's shared memory"),
        ("*reinterpret_cast<Vector*>(out + 1) = {};", "misaligned access .* at probe.cu:10"),
        ("copy_async<16>(shared, out + 1);", "misaligned asynchronous copy"),
        ("*global_pointer<u32>(64) = 0;", "wild address"),
    ],
)
def test_a_fault_is_an_exception_and_the_next_launch_works(body, complaint):
    with pytest.raises(KernelFaultError, match=complaint):
        run(body)
    np.testing.assert_array_equal(run("out[t] = t;"), THREAD)


@pytest.mark.parametrize(
    ("blocks", "slots", "complaint"),
    [(0, [0], "0 blocks"), (1, [0, 0], "2 slots for 1"), (1, [2**63], "signed 64-bit")],
)
def test_a_launch_that_a_gpu_would_refuse(blocks, slots, complaint):
    with pytest.raises(KernelFaultError, match=complaint):
        load("out[t] = t;").launch(0, blocks, slots)


def test_every_function_of_the_real_arch_header_is_emulated():
    text = Headers.installed().texts["arch.cuh"]
    real = re.findall(r"UPSWEEP_FN [\w:&* ]+ (?!name\b)(\w+)\(", text)
    real += re.findall(r"(?m)^UPSWEEP_RED\((\w+),", text)  # each gives that macro its `name`
    emulated = re.findall(r"(\w+)\(", native_headers()["arch.cuh"])
    assert "sync_block" in real
    assert set(real) <= set(emulated)
