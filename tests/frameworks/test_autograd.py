"""Gradients where they are easy to get wrong: zeros, ties, empty segments, and later changes."""

import array
import itertools
import math
from functools import partial

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.utils.checkpoint import checkpoint

import upsweep as up
from tests.frameworks.cases import matrix_product, recurrence
from upsweep.backends.cuda.tuning import table_for
from upsweep.call.call import Call
from upsweep.expr.adjoints import Kind, adjoint
from upsweep.expr.closures import closure_of
from upsweep.expr.items import RecordType, leaves_of
from upsweep.expr.lowering import complexes, floats
from upsweep.expr.partials import PARTIALS
from upsweep.frameworks import repeats
from upsweep.frameworks.staged import dtype_of
from upsweep.ir.dtypes import FLOAT32
from upsweep.replay import store


@pytest.fixture
def tensor(device):
    def make(values, dtype=None):
        made = torch.tensor(values, dtype=dtype or torch.float64, device=device)
        return made.requires_grad_(made.is_floating_point() or made.is_complex())

    return make


def gradient(function, *given):
    total = function(*given).sum()
    found = torch.autograd.grad(total, given, retain_graph=True, materialize_grads=True)
    return found[0].tolist() if len(given) == 1 else [g.tolist() for g in found]


def uniform(tensor, *shape, seed=0):
    return tensor(np.random.default_rng(seed).uniform(0.5, 1.5, shape))


def all_ufuncs(names, a, b):
    results = []
    for ufunc in (getattr(np, name) for name in names):
        shifted = a + 1 if ufunc is np.arccosh else a
        found = ufunc(*(shifted, 3 if ufunc is np.ldexp else b)[: ufunc.nin])
        results += found if ufunc.nout > 1 else [found]
    return tuple(y for y in results if y.dtype.kind in "fc")


def test_every_ufunc_of_floats_has_its_derivative(tensor):
    names = sorted(floats.RECIPES)
    assert {name for name in PARTIALS if isinstance(name, str)} <= set(names)
    a, b = tensor([0.3, 0.8]), tensor([0.7, -0.35])
    function = partial(all_ufuncs, names)
    gradcheck(lambda a, b: torch.stack(up.transform(function, a, b)), (a, b))


def test_every_ufunc_of_complex_numbers_has_its_derivative(tensor):
    names = sorted(complexes.RECIPES)
    a, b = (tensor(z, torch.complex128) for z in ([0.3 + 0.2j, 2], [0.7 - 1j, -0.35j]))

    def function(a, b):
        return *all_ufuncs(names, a, b), a.real * b.imag, np.angle(a) * b

    gradcheck(lambda a, b: torch.stack(up.transform(function, a, b)), (a, b))


@pytest.mark.parametrize(
    ("shape", "axis", "offsets"), [((6,), 0, None), ((2, 3, 2), 1, None), ((6, 2), 0, [0, 0, 1, 5])]
)
def test_every_option_of_a_scan_and_a_reduction(tensor, shape, axis, offsets):
    a, b, first = (uniform(tensor, *s, seed=i) for i, s in enumerate((shape, shape, shape[2:])))
    options = {"axis": axis, "offsets": offsets and tensor(offsets, torch.int64)}

    def totals(a, b, first):
        results = [up.reduce((a, b), recurrence, init=(2.0, first), **options)[1]]
        for reverse, (init, exclusive) in itertools.product(
            (False, True), ((None, False), ((1.0, first), False), ((1.0, first), True))
        ):
            chosen = {"init": init, "exclusive": exclusive, "reverse": reverse, **options}
            results.append(up.scan((a, b), recurrence, **chosen)[1])
        return tuple(results)

    gradcheck(totals, (a, b, first), fast_mode=True)


def test_a_long_scan_agrees_with_its_closed_form(tensor):
    x = uniform(tensor, 3, 40_000)
    weights = x.detach().cos()
    for ours, theirs in (
        (lambda: up.scan(x, up.logaddexp), lambda: x.logcumsumexp(1)),
        (lambda: up.scan(x.T, up.logaddexp, axis=0).T, lambda: x.logcumsumexp(1)),
    ):
        found, expected = (torch.autograd.grad(f(), x, weights) for f in (ours, theirs))
        torch.testing.assert_close(found, expected)
        assert torch.equal(found[0], torch.autograd.grad(ours(), x, weights)[0])


def test_zeros_need_no_division(tensor):
    assert gradient(lambda x: up.scan(x, up.multiply), tensor([2, 0, 3, 0])) == [1, 8, 0, 0]
    assert gradient(lambda x: up.reduce(x, up.multiply), tensor([2, 0, 3])) == [0, 6, 0]


def test_a_product_of_jacobians_does_not_overflow_by_itself(tensor):
    gates = tensor([1e-30, 1e-30, 1e30, 1e30] * 50, torch.float32).detach()
    b = torch.zeros_like(gates, requires_grad=True)
    found = gradient(lambda b: up.scan((gates, b), recurrence)[1][-1] * 1e-30, b)
    np.testing.assert_allclose(found, [1, 1e30, 1, 1e-30] * 50, rtol=1e-4)


def test_a_tie_goes_to_the_item_that_is_returned(tensor):
    x = tensor([1, 5, 5, 0, 0])
    assert gradient(lambda x: up.reduce(x, up.maximum), x) == [0, 1, 0, 0, 0]
    assert gradient(lambda x: up.scan(x, up.maximum), x) == [1, 4, 0, 0, 0]
    assert gradient(lambda x: up.sort(x)[::2], x) == [1, 0, 1, 1, 0]
    assert gradient(up.unique_values, x) == [1, 1, 0, 1, 0]
    assert gradient(lambda x: up.minmax(x).min, x) == [0, 0, 0, 1, 0]
    assert gradient(lambda x: up.mode(x).values, x) == [0, 0, 0, 0, 1]
    assert gradient(lambda x: up.reduce(x[1:3], up.logaddexp), x) == [0, 0.5, 0.5, 0, 0]


def test_a_branch_that_is_not_taken_gives_no_nan(tensor):
    x = tensor([4, 0, -1])
    assert gradient(lambda x: up.transform(lambda v: np.sqrt(v) if v > 0 else v, x), x) == [
        0.25,
        1,
        1,
    ]
    masked = tensor([-np.inf, -np.inf, 0])
    assert gradient(lambda x: up.reduce(x, up.logaddexp), masked) == [0, 0, 1]


def test_padding_gets_no_gradient_and_is_never_read(tensor):
    x = tensor([2, 3, np.nan])
    for function in up.copy, up.sort, up.scan, up.adjacent_difference:
        assert gradient(lambda x, f=function: f(up.Bounded(x, 2)).data, x)[2] == 0
    assert gradient(lambda x: up.reduce(up.Bounded(x, 2), up.multiply), x) == [3, 2, 0]
    assert gradient(lambda x: up.scan(up.select(x, lambda v: v > 0, size=1)).data, x) == [1, 0, 0]


@pytest.mark.parametrize("shape", [(0,), (), (1,)])
def test_the_smallest_inputs(tensor, shape):
    x = uniform(tensor, *shape)
    keys = torch.zeros_like(x, dtype=torch.int64)
    for function in (
        up.sort,
        up.unique_values,
        up.adjacent_difference,
        lambda x: up.scan(x, up.multiply),
        lambda x: up.reduce(x, up.maximum),
        lambda x: up.minmax(x).max,
        lambda x: up.select(x, lambda v: v > 0),
        lambda x: up.repeat(x, 1),
        lambda x: up.shuffle(x, seed=0),
        lambda x: up.merge(x, x.detach()),
        lambda x: up.scan_by_key(keys, x, up.multiply),
        lambda x: up.group_reduce(keys, x).values,
        lambda x: up.bincount(keys, weights=x),
    ):
        assert gradient(function, x) == torch.ones_like(x).tolist()


def test_slices_along_a_later_axis(tensor):
    gradcheck(lambda x: up.unique_counts(x, axis=-1).values, uniform(tensor, 2, 2, 3))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_gradients_are_rounded_once(tensor, dtype):
    x = tensor(np.random.default_rng(0).uniform(0, 1, 600), dtype)
    wide = x.detach().double().requires_grad_()
    for function in (
        lambda x: up.scan(x, up.logaddexp),
        lambda x: up.gather(x, torch.zeros_like(x, dtype=torch.int64)),
        lambda x: up.reduce(x, dtype=torch.float32),
    ):
        (found,), (expected,) = (torch.autograd.grad(function(y).sum(), y) for y in (x, wide))
        torch.testing.assert_close(found, expected.to(dtype))


def test_what_a_function_captures_is_as_it_was_at_the_call(tensor):
    x = tensor([1.0])
    y = x
    for factor in 2, 3, 5:
        y = up.transform(lambda v: v * factor, y)  # noqa: B023
    assert gradient(lambda _: y, x) == [30]


@pytest.mark.parametrize("make", [list, np.array, partial(array.array, "q")])
def test_a_list_or_another_librarys_array_is_as_it_was_at_the_call(make):
    x, ids = torch.ones(3, requires_grad=True), torch.arange(3)
    for call, expected in (
        (lambda given: up.gather(x, given), [1, 2, 0]),
        (lambda given: up.reduce(x, offsets=given), [1, 0, 0]),
        (lambda given: up.transform(np.multiply, x, given), [0, 1, 1]),
        (lambda given: up.transform(lambda v, i: v * given[i], x, ids), [0, 1, 1]),
    ):
        given = make([0, 1, 1])
        y = call(given)
        given[1] = given[2] = 2
        assert torch.autograd.grad(y.sum(), x)[0].tolist() == expected


def test_a_gradient_is_a_tensor_whatever_its_step_reads_first():
    x, fill = torch.ones(2, requires_grad=True), torch.ones((), requires_grad=True)
    mask, ids = np.array([True, False]), torch.tensor([1, 0])
    assert gradient(lambda f: up.gather(x, [0, 1], where=mask, fill_value=f), fill) == 1
    weights = up.views.map(np.multiply, np.float32([2, 3]), x)
    assert gradient(lambda _: up.bincount(ids, weights=weights), x) == [2, 3]


def test_a_modules_parameters_get_their_gradients_at_every_call(tensor):
    class Scaled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.logs, self.bias = (torch.nn.Parameter(tensor(v)) for v in ([0, 0], 1))

        def forward(self, ids):
            return up.transform(lambda i: self.logs.exp()[i] * 2 + self.bias, ids)

    model, ids = Scaled(), tensor([1, 1, 0], torch.int64)
    with torch.no_grad():
        for _ in range(3):
            model(ids)
    for calls in range(1, 5):
        model(ids).sum().backward()
        assert (model.logs.grad.tolist(), model.bias.grad.item()) == (
            [2 * calls, 4 * calls],
            3 * calls,
        )


def test_a_table_may_belong_to_one_of_pytorchs_own_modules(tensor, device):
    model = torch.nn.Sequential(torch.nn.Embedding(2, 1), torch.nn.ParameterList([torch.ones(2)]))
    ids = tensor([1, 1, 0], torch.int64)
    model.to(device)
    for _ in range(4):
        weights = model[0].weight = torch.nn.Parameter(tensor([[2], [3]]))
        y = up.transform(lambda i: model[0].weight[i, 0] * model[1][0][i], ids)
        found = torch.autograd.grad(y.sum(), (weights, model[1][0]))
        assert [g.tolist() for g in (y, *found)] == [[3, 3, 2], [[1], [2]], [2, 6]]


def test_a_repeated_call_and_its_backward_pass_are_replayed(tensor, monkeypatch):
    monkeypatch.setattr(store, "mode", store.Mode.ON)

    def function(a, b):
        return up.sort(up.scan((a, b), recurrence)[1])

    for n in 2, 4, 5, 6, 7:
        gradient(function, uniform(tensor, 2, n), uniform(tensor, 2, n))
    monkeypatch.delattr(Call, "__init__")
    assert gradient(function, tensor([[2] * 3] * 2), tensor([[1] * 3] * 2))[1] == [[7, 3, 1]] * 2


def test_a_repeated_call_may_differ_in_all_that_its_key_leaves_out(tensor):
    x, y = tensor([1, 2]), tensor([3, 4])
    for power, other, factor in itertools.product((1, 2), (x, y), (1.0, 2.0, y[0], x[1])):

        def product(a, b, power=power, factor=factor):
            return math.prod([a] * power) * b * factor

        for _ in range(2):
            found = gradient(lambda *_, f=product, b=other: up.transform(f, x, b), x, y)
            expected = torch.autograd.grad(
                product(x, other).sum(), (x, y), retain_graph=True, materialize_grads=True
            )
            assert found == [g.tolist() for g in expected]


def test_only_what_the_backward_pass_reads_is_saved(tensor):
    x = tensor([3, 1, 2])
    inner = x * 1
    results = up.scan(inner), up.topk(inner, 2).values, up.select(x, x > 1)
    inner += 1
    assert gradient(lambda _: sum(y.mul_(2).sum() for y in results), x) == [10, 4, 6]
    product = up.scan(inner, up.multiply)
    inner += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


@pytest.mark.parametrize(
    ("op", "given", "carried"),
    [
        (recurrence, (False, True), 2),
        (recurrence, (True, True), 4),
        (matrix_product, (True,) * 4, 12),
        (up.add, (True, True), 2),
    ],
)
def test_the_backward_scan_carries_only_the_entries_that_vary(op, given, carried):
    item = RecordType((FLOAT32,) * len(given), None)
    graph = closure_of(op, dtype_of, (item, item)).graph
    wanted = (False,) * len(given) + (True,) * len(given)
    found = adjoint(graph, Kind.INCLUSIVE, False, given, wanted, ())
    assert len(leaves_of(found.step.item)) == carried


def test_transforms_compose(tensor):
    def loss(x, scale):
        return up.reduce(up.scan(up.views.map(lambda v: v * scale, x), up.multiply))

    x, scale = tensor([[2, 3], [1, 4]]), tensor(1)
    per_sample = torch.vmap(torch.func.grad(loss, (0, 1)), (0, None))(x, scale)
    assert [g.tolist() for g in per_sample] == [[[4, 2], [5, 1]], [14, 9]]
    assert torch.func.jacrev(up.sort)(x[0].flip(0)).tolist() == [[0, 1], [1, 0]]
    assert torch.vmap(torch.vmap(up.sort), 2)(x[..., None]).tolist() == [x.tolist()]
    assert gradient(lambda x: checkpoint(loss, x, scale, use_reentrant=False), x[0]) == [4, 2]


def test_moves_sums_and_maps_have_second_derivatives(tensor):
    def function(x, table):
        mapped = up.transform(lambda v, i: np.sin(v) * table[i] ** 2, up.sort(x), up.argsort(x))
        return up.reduce(up.views.map(np.square, up.scan(mapped)))

    gradgradcheck(function, (uniform(tensor, 4), uniform(tensor, 4, seed=1)))


def test_what_has_no_derivative_raises_by_name(tensor):
    x, indices = tensor([2, 1]), tensor([1, 1], torch.int64)
    plain = x.detach().clone()
    with pytest.raises(TypeError, match="`bitcast` has no derivative"):
        up.transform(lambda v: (v.view(np.int64) + 1).view(np.float64), x).sum().backward()
    with pytest.raises(TypeError, match="scatter has no derivative for an `op`"):
        up.scatter(plain.clone(), indices, x, op=lambda a, b: 0.9 * a + b).sum().backward()
    (first,) = torch.autograd.grad(up.reduce(x, up.multiply), x, create_graph=True)
    with pytest.raises(TypeError, match="no second derivative"):
        first.sum().backward()
    with pytest.raises(NotImplementedError, match="sort has no forward-mode derivative"):
        torch.func.jvp(up.sort, (plain,), (plain,))
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(plain, plain)
        assert up.argsort(dual).tolist() == [1, 0]
        with pytest.raises(NotImplementedError, match="transform has no forward-mode derivative"):
            up.transform(lambda i: dual[i], indices)


def test_a_gradient_is_never_lost_silently(tensor):
    x, indices = tensor([2, 1]), tensor([0, 0], torch.int64)
    plain = torch.zeros_like(x)
    for call in (
        lambda: up.sort(x, out=plain),
        lambda: up.sort(plain, out=x),
        lambda: up.asarray(x, memory="host"),
        lambda: up.sort_by_key(np.zeros(2), x.cpu()),
        lambda: up.transform(np.multiply, x.cpu(), list(x.cpu())),
        lambda: up.transform(np.multiply, x.cpu(), [list(x.cpu())]),
    ):
        with pytest.raises(ValueError, match=r"gradient.* would be lost.*detach\(\)"):
            call()
    assert (x.tolist(), plain.tolist()) == ([2, 1], [0, 0])
    assert up.argsort(x, out=indices).tolist() == [1, 0]
    with pytest.raises(RuntimeError, match="a leaf Variable that requires grad"):
        up.scatter(x, indices, 0.0)


def test_vmap_reports_errors_in_each_samples_own_terms(tensor):
    def raises(kind, message, function, *batches):
        with pytest.raises(kind, match=message):  # noqa: PT012
            torch.vmap(function)(*(tensor(x, torch.int64) for x in batches))
            up.synchronize()

    x = [[1, 2], [3, 4]]
    raises(IndexError, "index 2 is out of bounds for length 2", up.gather, x, [[2], [0]])
    raises(ValueError, "start at 0", lambda x, o: up.scan(x, offsets=o), x, [[0, 1], [1, 2]])
    raises(ValueError, "out of bounds", lambda x, o: up.scan(x, offsets=o), x, [[0, 3], [0, 1]])
    raises(ValueError, "no bin", lambda x: up.bincount(x, length=2), [[2, 0], [0, 0]])
    raises(ValueError, "count 3", lambda x, n: up.sort(up.Bounded(x, n)).data, x, [3, 0])
    raises(OverflowError, "cut off", lambda x: up.reduce(up.select(x, x > 1, size=1)), x)
    raises(TypeError, "pass `size=`", up.unique_values, x)


@pytest.mark.parametrize("function", [up.argsort, up.argmax, up.sort])
def test_a_first_call_saves_what_the_one_that_recomputes_it_does(tensor, function, monkeypatch):
    monkeypatch.setattr(repeats, "_nodes", {})

    def loss(x):
        return (x.exp() * function(x)).sin()

    x = tensor([0.5, 0.25, 1.0])
    found = gradient(partial(checkpoint, loss, use_reentrant=False), x)
    assert found == gradient(loss, x)


@pytest.mark.gpu_only
@pytest.mark.parametrize("name", ["add", "maximum"])
def test_dense_ids_that_are_grouped_in_a_table_have_gradients(gpu, name):
    n, groups = table_for(gpu.device.architecture).limits.grouped_from + 1, 50_000
    positions = torch.arange(n, device="cuda")
    ids = positions % groups
    values = (positions // groups).float().requires_grad_()
    upstream = torch.arange(1.0, groups + 1, device="cuda")
    up.group_reduce(ids, values, getattr(up, name)).values.backward(upstream)
    takes_part = (positions >= n - groups) | (name == "add")
    assert torch.equal(values.grad, upstream[ids] * takes_part)
