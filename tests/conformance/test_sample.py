"""Statistics run on the CPU and a real GPU, and every back end is held to the CPU's tokens."""

import numpy as np
import pytest

import upsweep as up
from tests.conformance.oracle import raised_by, same
from upsweep.ir.dtypes import BFLOAT16

WIDTH = 300
_normal = np.random.default_rng(0).standard_normal(WIDTH).astype(np.float32)
LOGITS = {
    "flat": _normal / 20,
    "peaked": _normal * 4,
    "tied": _normal.round(),
    "equal": np.zeros(WIDTH, np.float32),
    "masked": np.where(np.arange(WIDTH) % 200 < 60, _normal, -np.inf),
}
OPTIONS = {
    "none": {},
    "cold": {"temperature": 0.3},
    "hot": {"temperature": 5.0},
    "few": {"top_k": 2},
    "many": {"top_k": 171},
    "low p": {"top_p": 0.215},
    "high p": {"top_p": 0.905},
    "min p": {"min_p": 0.3},
    "k then p": {"top_k": 41, "top_p": 0.7},
    "p then min p": {"top_p": 0.805, "min_p": 0.05},
    "all": {"temperature": 1.5, "top_k": 100, "top_p": 0.855, "min_p": 0.1},
}


def probabilities(logits, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0):
    order = np.argsort(-logits, kind="stable")
    weights = np.exp((logits[order].astype(float) - logits.max()) / temperature)
    weights[top_k or len(weights) :] = 0
    if top_p < 1:
        weights[weights.cumsum() - weights >= top_p * weights.sum()] = 0
    weights[weights < min_p] = 0
    return (weights / weights.sum())[np.argsort(order)]


def draws(backend, logits, count, seed=0, **options):
    rows = backend.put(np.broadcast_to(logits, (count, len(logits))))
    return backend.get(up.sample(rows, seed=seed, **options))


def assert_follows(tokens, expected):
    """Pearson's chi-squared test, with the rare tokens pooled."""
    stats = pytest.importorskip("scipy.stats")
    counts, expected = np.bincount(tokens, minlength=len(expected)), expected * len(tokens)
    assert not counts[expected == 0].any()
    assert counts[expected > 20].all()
    order = np.argsort(expected)
    pooled = np.searchsorted(expected[order].cumsum(), 10) + 1
    pooled = max(pooled, np.count_nonzero(expected < 10))
    counts, expected = (
        np.r_[x[order[:pooled]].sum(), x[order[pooled:]]] for x in (counts, expected)
    )
    assert len(counts) == 1 or stats.chisquare(counts, expected).pvalue > 1e-4


@pytest.fixture
def fast(backend):
    if backend.name == "emulator":
        pytest.skip("too slow for statistics")
    return backend


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("logits", LOGITS)
def test_frequencies_are_those_of_the_exact_distribution(fast, logits, options):
    logits, options = LOGITS[logits], OPTIONS[options]
    assert_follows(draws(fast, logits, 20_000, **options), probabilities(logits, **options))


def test_consecutive_seeds_draw_independently(fast):
    logits = np.log(np.float32([0.1, 0.2, 0.3, 0.4]))
    tokens = draws(fast, logits, 20_000, fast.put(np.arange(20_000)), top_p=0.8)
    each = probabilities(logits, top_p=0.8)
    assert_follows(4 * tokens[::2] + tokens[1::2], np.outer(each, each).ravel())


def test_a_long_tail_has_its_mass(fast):
    """Each of its tokens is 20,000 times less likely than the first."""
    logits = np.r_[0, np.full(20_000, -np.log(20_000))].astype(np.float32)
    assert_follows(-(-draws(fast, logits, 4000) // 2000), np.r_[0.5, [0.05] * 10])


KEPT_BY_TRANSFORMERS = {
    "few": 2,
    "many": 171,
    "low p": 11,
    "high p": 184,
    "min p": 7,
    "k then p": 22,
    "all": 78,
}
"""How many of the likeliest of `_normal`, which has no ties."""


def likeliest(count):
    return sorted(np.argsort(-_normal)[:count])


@pytest.mark.parametrize(("options", "count"), KEPT_BY_TRANSFORMERS.items())
def test_the_kept_set_is_that_of_transformers(fast, options, count):
    assert np.unique(draws(fast, _normal, 10_000, **OPTIONS[options])).tolist() == likeliest(count)


@pytest.mark.parametrize(("options", "count"), KEPT_BY_TRANSFORMERS.items())
def test_transformers_keeps_what_is_recorded(options, count):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    warpers = {
        "temperature": transformers.TemperatureLogitsWarper,
        "top_k": transformers.TopKLogitsWarper,
        "top_p": transformers.TopPLogitsWarper,
        "min_p": transformers.MinPLogitsWarper,
    }
    scores = torch.tensor(_normal)[None]
    for name, value in OPTIONS[options].items():
        scores = warpers[name](value)(None, scores)
    assert np.flatnonzero(scores[0].isfinite()).tolist() == likeliest(count)


@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize("k", [2, 7, 50, 129, 3000, 8999])
def test_top_k_keeps_exactly_k(backend, k, is_tied):
    """So hot that all weigh the same, a `top_p` just under 1 / k keeps one, and just over two."""
    logits = np.random.default_rng(k).standard_normal(9000).astype(np.float32)
    logits = logits.round(1) if is_tied else logits
    first, second = np.argsort(-logits, kind="stable")[:2]
    for nudge, kept in (-0.3, {first}), (0.3, {first, second}):
        options = {"temperature": 1e30, "top_k": k, "top_p": 1 / (k - nudge)}
        assert set(draws(backend, logits, 12, **options)) == kept


@pytest.mark.parametrize(("top_p", "kept"), [(0, 1), (0.1, 1), (0.3, 3), (0.5, 5), (0.51, 6)])
def test_top_p_keeps_the_shortest_prefix_that_reaches_it(backend, top_p, kept):
    assert set(draws(backend, np.zeros(10, np.float32), 80, top_p=top_p)) == set(range(kept))


@pytest.mark.parametrize(
    ("logits", "options", "kept"),
    [
        ([1, 3, 2, 3], {"temperature": 0}, {1}),
        ([1, 3, 2, 3], {"temperature": 1e-44}, {1, 3}),
        ([1, 3, 2, 3], {"min_p": 1}, {1, 3}),
        ([-0.0, 0.0, -0.0], {"top_k": 2}, {0, 1}),
        ([-np.inf, 1, -np.inf, 2], {"top_k": 3, "temperature": 3e38}, {1, 3}),
        ([-np.inf, -3.4e38, -3.4e38], {"top_k": 2**40}, {1, 2}),
        ([3e38, -3e38, 3e38], {}, {0, 2}),
        ([7], {"top_p": 0.5}, {0}),
    ],
)
def test_extremes(backend, logits, options, kept):
    assert set(draws(backend, np.float32(logits), 30, **options)) == kept


@pytest.mark.parametrize(
    ("logits", "options", "kept"),
    [
        ([-1e9, 20 - 1e9, -np.inf], {}, {1}),
        ([1, 1 + 1e-12, 1], {"temperature": 0}, {1}),
        ([1e300, 0, 1e300], {}, {0, 2}),
        ([-1e300, -1e299, -np.inf], {}, {1}),
    ],
)
def test_float64_keeps_its_differences(backend, logits, options, kept):
    logits = np.array(logits)
    tokens = draws(backend, logits, 30, backend.put(np.arange(30)), **options)
    assert set(tokens) == kept
    same(backend, up.sample(backend.put(logits), seed=3, **options), tokens[3])


def requests(rows, width, dtype=np.float32):
    random = np.random.default_rng(width)
    logits = random.standard_normal((rows, width)) * random.choice([0.1, 3, 3, 10], (rows, 1))
    logits[::3] = logits[::3].round()
    logits[1::5] = np.sort(logits[1::5])
    logits[::4, 1:][random.random(logits[::4, 1:].shape) < 0.9] = -np.inf
    return logits.astype(dtype), {
        "seed": random.integers(-(2**63), 2**63, rows),
        "temperature": random.choice([0, 0.5, 1, 1, 1, 4], rows),
        "top_k": random.choice([0, 0, 0, 3, 20, 50, 700, 5000], rows),
        "top_p": random.choice([1, 0.95, 0.9, 0.5, 0.01], rows),
        "min_p": random.choice([0, 0, 0.001, 0.3], rows),
    }


def sample_on(backend, logits, options):
    return up.sample(backend.put(logits), **{k: backend.put(v) for k, v in options.items()})


def check_against_each_row_alone(backend, logits, options):
    rows = enumerate(logits.astype(np.float32))
    alone = [up.sample(row, **{k: v[i].item() for k, v in options.items()}) for i, row in rows]
    same(backend, sample_on(backend, logits, options), np.array(alone))


@pytest.mark.parametrize("width", [1, 5, 128, 129, 1000, 8192, 20_001])
@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16])
def test_a_row_draws_the_same_in_any_batch_on_any_device(backend, dtype, width):
    check_against_each_row_alone(backend, *requests(30, width, dtype))


@pytest.mark.gpu_only
@pytest.mark.parametrize("width", [4096, 32_000, 50_257, 131_072, 151_936, 1_000_003])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, BFLOAT16])
def test_real_vocabularies(gpu, dtype, width):
    check_against_each_row_alone(gpu, *requests(min(300, 2**24 // width), width, dtype))


def test_what_a_seed_gives_never_changes(backend):
    logits = (np.arange(1000) * 37 % 101 / 16).astype(np.float32)
    assert draws(backend, logits, 4, 7).tolist() == [532, 925, 775, 188]
    assert draws(backend, logits, 4, 7, top_k=200, top_p=0.3).tolist() == [524, 262, 797, 797]


LAYOUTS = {
    "last position": lambda x: np.stack([x + 1, x], 1)[:, -1],
    "cut short": lambda x: np.pad(x, [(0, 0), (1, 2)], constant_values=np.nan)[:, 1:-2],
    "reversed rows": lambda x: x[::-1].copy()[::-1],
    "columns": np.asfortranarray,
    "padded": lambda x: np.pad(x, [(0, 0), (0, 9000)], constant_values=-np.inf),
    "float16": lambda x: x.astype(np.float16),
    "float64": lambda x: x.astype(np.float64),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(backend, layout):
    logits, options = requests(9, 516, np.float16)
    logits = logits.astype(np.float32)
    same(
        backend, sample_on(backend, LAYOUTS[layout](logits), options), up.sample(logits, **options)
    )


def test_an_array_over_the_leading_axes_serves_all_rows_under_it(backend):
    logits = np.zeros((3, 20, 50), np.float32)
    expected = [
        up.sample(logits[i], seed=seed, top_k=10 * seed) for i, seed in enumerate([1, 2, 4])
    ]
    options = {"seed": np.array([1, 2, 4]), "top_k": np.array([10, 20, 40])}
    same(backend, sample_on(backend, logits, options), np.array(expected))
    assert len(set(expected[0])) > 5


def test_no_rows_and_a_narrow_result(backend):
    same(backend, up.sample(backend.put(np.zeros((0, 9), "f4")), seed=0), np.zeros(0, np.int64))
    assert up.sample(np.zeros((0, 9)), seed=[], top_k=[]).shape == (0,)
    out = backend.empty(2, np.uint8)
    up.sample(backend.put(np.eye(2, 256, 254, "f4")), seed=0, top_k=1, dtype=np.uint8, out=out)
    same(backend, out, np.uint8([254, 255]))


def test_a_graph_draws_anew_when_its_seeds_change(gpu):
    logits, options = requests(9, 516)
    x, arrays = gpu.put(logits), {name: gpu.put(array) for name, array in options.items()}
    tokens, replay = gpu.capture(lambda: up.sample(x, **arrays))
    seen = set()
    for step in range(3):
        gpu.assign(arrays["seed"], options["seed"] + step)
        replay()
        same(gpu, tokens, up.sample(logits, **options | {"seed": options["seed"] + step}))
        seen.add(gpu.get(tokens).tobytes())
    assert len(seen) == 3


@pytest.mark.parametrize(
    ("name", "where", "value", "message"),
    [
        ("logits", (4, 515), np.nan, "row 4 of `logits` holds NaN"),
        ("logits", (4, 0), -np.nan, "row 4 of `logits` holds NaN"),
        ("logits", (4, 200), np.inf, r"row 4 of `logits` holds NaN or \+inf"),
        ("logits", 4, -np.inf, "row 4 of `logits` is all -inf"),
        *(("temperature", 4, bad, "item 4 of `temperature`") for bad in (-1e-60, np.nan, np.inf)),
        ("top_k", 4, -1, "item 4 of `top_k`"),
        *(
            ("top_p", 4, bad, "item 4 of `top_p` must be from 0 to 1")
            for bad in (-0.1, 1 + 1e-9, np.nan)
        ),
        ("min_p", 4, 2, "item 4 of `min_p`"),
    ],
)
def test_an_error_in_one_row_spares_the_others(backend, name, where, value, message):
    logits, options = requests(9, 516)
    expected = up.sample(logits, **options)
    (logits if name == "logits" else options[name])[where] = value
    x, arrays = backend.put(logits), {name: backend.put(array) for name, array in options.items()}
    out = backend.put(np.full(9, -1))
    raised_by(lambda: up.sample(x, **arrays, out=out), ValueError, message)
    found = backend.get(out)
    if backend.is_gpu:
        assert 0 <= found[4] < 516
        assert np.array_equal(np.delete(found, 4), np.delete(expected, 4))
    else:
        assert (found == -1).all()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"logits": np.zeros((2, 3), int)}, TypeError, "`logits` must hold floats, not int64"),
        ({"logits": np.zeros((2, 0))}, ValueError, "nothing to draw"),
        (
            {"logits": [[[0.0], [0.0]], [[0.0], [np.nan]]]},
            ValueError,
            "flat row 3 of `logits` holds",
        ),
        ({"logits": [[0, 0], [-np.inf, -np.inf]]}, ValueError, "row 1 of `logits` is all -inf"),
        ({"logits": [[0, 0], [0, np.inf]]}, ValueError, "row 1 of `logits` holds"),
        ({"logits": np.zeros((2, 3, 4)), "top_p": [1, 2]}, ValueError, "item 1 of `top_p`"),
        ({"logits": 1.0}, ValueError, "nothing to draw"),
        ({"logits": up.Bounded(np.zeros(3), 2)}, TypeError, "`logits` cannot be a Bounded"),
        ({"logits": np.zeros(300), "dtype": np.uint8}, ValueError, "cannot index 300"),
        ({"seed": None}, TypeError, "`seed` must be an integer"),
        ({"seed": 1.0}, TypeError, "`seed` must be an integer"),
        ({"seed": np.random.default_rng(0)}, TypeError, "`seed` must be an integer"),
        ({"seed": np.zeros(2)}, TypeError, "`seed` must hold integers, not float64"),
        ({"seed": [1]}, ValueError, r"`seed` has shape \(1,\), but the rows of `logits` have \(2,"),
        ({"temperature": -1}, ValueError, "`temperature` must be finite and not negative"),
        ({"temperature": 10**400}, ValueError, "`temperature` must be finite"),
        ({"temperature": 1j}, TypeError, "`temperature` must be a real number"),
        ({"temperature": np.ones((2, 1))}, ValueError, "`temperature` has shape"),
        ({"top_k": 2.0}, TypeError, "`top_k` must be an integer, not float"),
        ({"top_k": -1}, ValueError, "`top_k` must be from 0"),
        ({"top_p": "0.9"}, TypeError, "`top_p` must be a number or an array, not str"),
        ({"top_p": float("nan")}, ValueError, "`top_p` must be from 0 to 1, not nan"),
        ({"min_p": 1.5}, ValueError, "`min_p` must be from 0 to 1, not 1.5"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        up.sample(**{"logits": np.zeros((2, 3)), "seed": 0} | arguments)
