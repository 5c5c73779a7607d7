"""Packed gates and float8, for the course's gates and for a learner's formula."""

import pickle

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import actlab
from actlab import functional, tasks
from actlab.checking.agreement import USUAL, Expected
from actlab.checking.check import check_on
from actlab.compiler import nvcc_check
from actlab.emulator.session import Session
from actlab.notebook.magic import build_cell
from actlab.operators import forms, packaged
from support import VIEWS, each_dtype, with_gradients

FORMULAS = """
template <class Real>
__device__ Real my_gate(Real gate, Real up, float most, bool adds) { return min(gate, most) * (up + adds); }
ACTLAB_ACTIVATION(my_gate, "(Tensor gate, Tensor up, float most, bool adds=True) -> Tensor")
"""


def parts(projection, interleaved):
    return (projection[..., ::2], projection[..., 1::2]) if interleaved else projection.tensor_split(2, -1)


def assert_as_from_parts(packed, of_two, projection, interleaved):
    with Session():
        got = with_gradients(lambda one: packed(one, interleaved=interleaved), projection)
    assert_close(got, with_gradients(lambda one: of_two(*parts(one, interleaved)), projection))


@each_dtype
@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("shape", [(2,), (3, 2, 32), (9, 14), (5, 270), (0, 8), (3, 0)])
def test_packed(device, dtype, interleaved, shape):
    def exactly(gate, up):
        return (F.silu(gate.double()) * up.double()).to(dtype)

    assert_as_from_parts(functional.swiglu, exactly, torch.randn(shape, device=device).to(dtype), interleaved)


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_packed_views(device, view, interleaved):
    projection = view(torch.randn(40, 24, device=device))
    projection = projection[..., projection.shape[-1] % 2 :]
    assert_as_from_parts(functional.swiglu, lambda gate, up: F.silu(gate) * up, projection, interleaved)


def test_packed_backward_is_one_launch():
    projection = torch.randn(4, 16, requires_grad=True)
    y = actlab.nn.SwiGLU()(projection)
    with Session() as session:
        y.sum().backward()
    assert len(session.launches) == 1 and y.grad_fn.next_functions[0][0].variable is projection


@pytest.mark.slow
@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_packed_geglu(device, approximate):
    def packed(projection, interleaved):
        return functional.geglu(projection, approximate=approximate, interleaved=interleaved)

    reference = lambda gate, up: F.gelu(gate, approximate=approximate) * up  # noqa: E731
    assert_as_from_parts(packed, reference, torch.randn(4, 24, device=device), interleaved=True)


def quantized(y, group=128, largest=448):
    width = y.shape[-1]
    groups = F.pad(y.float(), (0, -width % (group or width))).unflatten(-1, (-1, group or width))
    scales = (groups.abs().amax(-1) / largest).clamp(min=1e-12)
    return (groups / scales[..., None]).flatten(-2)[..., :width].to(torch.float8_e4m3fn), scales


def assert_quantizes(got, y, group):
    values, scales = got
    each = scales.repeat_interleave(group or y.shape[-1], -1)[..., : y.shape[-1]].double()
    assert values.dtype == torch.float8_e4m3fn and values.is_contiguous()
    assert_close(scales, quantized(y, group)[1], rtol=2e-5, atol=1e-12)
    assert bool(((values.double() * each - y).abs() <= (y.abs() / 16).maximum(each / 1024) * 1.001).all())


@each_dtype
@pytest.mark.parametrize(
    ("shape", "group"),
    [((5, 256), 128), ((2, 3, 200), 128), ((7, 33), 16), ((40, 8), None), ((3, 1001), None), ((2, 17_000), None)],
)
def test_float8(device, dtype, shape, group):
    gate, up = torch.randn(*shape[:-1], 2 * shape[-1], device=device).to(dtype).chunk(2, -1)
    up[0] = 0
    with Session():
        got = functional.swiglu_float8(gate, up, group)
    assert_quantizes(got, F.silu(gate.double()) * up, group)
    fake = functional.swiglu_float8(gate.to("meta"), up.to("meta"), group)
    assert [(one.shape, one.stride()) for one in got] == [(one.shape, one.stride()) for one in fake]


def test_a_nan_spoils_its_own_group_as_in_pytorch_and_float8_takes_nothing(device):
    gate = torch.ones(2, 8, device=device)
    gate[0, 3] = torch.nan
    values, scales = functional.swiglu_float8(gate, gate, 8)
    assert values.float().isnan().tolist() == [[True] * 8, [False] * 8] and scales.isnan().tolist() == [[True], [False]]
    assert [one.shape for one in functional.swiglu_float8(gate[:0], gate[:0])] == [(0, 8), (0, 1)]


@pytest.mark.parametrize("rows", [1, 64])
def test_a_float8_tie_may_round_either_way_and_nothing_else_may(rows):
    x = torch.linspace(1, 2, 128).repeat(rows, 1)
    x[:, :2] = torch.tensor([448.0, 17.0])  # between 16 and 18, whatever all are multiplied by
    x[1:, 1] = 16
    expected = Expected(quantized, [x])

    def is_wrong(column, value):
        values, scales = quantized(x)
        values[0, column] = value
        return any(bad.any() for bad in expected.differences([values, scales], USUAL))

    assert not is_wrong(1, 18) and is_wrong(1, 20) and is_wrong(5, -1)


@pytest.mark.parametrize("largest", [240, 440])
def test_another_scale_is_right_at_any_size_if_its_values_fit(largest):
    x = 4 * torch.arange(1.0, 2**19 + 1).sin().view(-1, 128)
    expected, (values, scales) = Expected(quantized, [x]), quantized(x, largest=largest)
    assert not expected.differences([values, scales], USUAL)[0].any()
    assert expected.differences([values, scales * 1.03], USUAL)[0].any()


@pytest.mark.gpu
@pytest.mark.parametrize("group", [128, None])
def test_scaled_mm_takes_the_layout(group):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs compute capability 9.0")
    gate, up, weight = (torch.randn(256, 512, device="cuda") for _ in range(3))
    (a, of_a), (b, of_b) = (functional.swiglu_float8(one, up, group) for one in (gate, weight))
    product = torch._scaled_mm(a, b.T, of_a, of_b.T, out_dtype=torch.bfloat16)
    wanted = (F.silu(gate) * up) @ (F.silu(weight) * up).T
    assert (product - wanted).norm() < 0.06 * wanted.norm()


@pytest.mark.slow
def test_the_forms_of_a_learners_formula(device):
    my_gate = build_cell(FORMULAS)["my_gate"]
    reference = lambda gate, up: gate.clamp(max=0.5) * (up + 1)  # noqa: E731
    projection = torch.randn(5, 48, device=device)
    for interleaved in (False, True):
        assert_as_from_parts(lambda one, **how: my_gate.packed(one, 0.5, **how), reference, projection, interleaved)
    gate, up = projection.chunk(2, -1)
    assert_quantizes(my_gate.float8(gate, up[0], 0.5, group=8), reference(gate, up[0]).double(), 8)
    assert pickle.loads(pickle.dumps(my_gate.packed)) is my_gate.packed
    compiled = torch.compile(lambda one: my_gate.packed(one, 0.5), fullgraph=True, backend="aot_eager")
    assert_close(compiled(projection), reference(gate, up))


@pytest.mark.slow
@pytest.mark.nvcc
@pytest.mark.parametrize("form", [forms.packed, forms.float8])
def test_nvcc_builds_each_form(form):
    kernel = form(packaged.swiglu._definition.schema, lambda: packaged.packaged_project("gated")).rule.forward
    assert nvcc_check.nvcc_accepts(kernel.extension.project, with_host_code=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: functional.swiglu(x[:, :3]), r"even last dimension, got the shape \(2, 3\)"),
        (lambda x: functional.swiglu(x, x, interleaved=True), "takes no up"),
        (lambda x: functional.swiglu_float8(x, x, 0), "positive whole number, or None"),
        (lambda x: functional.swiglu_float8(x.requires_grad_(), x)[1].sum().backward(), "is for inference"),
        (lambda x: actlab.load("gated").swiglu_naive.packed, "is for an ACTLAB_ACTIVATION"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((RuntimeError, ValueError, AttributeError), match=message):
        call(torch.randn(2, 4))


def rounded_up(y):
    scales = quantized(y)[1].log2().ceil().exp2()
    return (y / scales.repeat_interleave(128, -1)[..., : y.shape[-1]]).to(torch.float8_e4m3fn), scales


@pytest.mark.parametrize(
    ("candidate", "is_right"),
    [
        (functional.swiglu_float8, True),
        (lambda gate, up: rounded_up(F.silu(gate) * up), True),
        (lambda gate, up: quantized(F.silu(gate) * up, largest=240), True),
        (lambda gate, up: (lambda v, s: (v, s * 1.03))(*quantized(F.silu(gate) * up)), False),
        (lambda gate, up: (lambda v, s: (v, s.flip(-1)))(*quantized(F.silu(gate) * up)), False),
        (lambda gate, up: quantized(F.silu(gate) * up, largest=0.25), False),
        (lambda gate, up: quantized(F.gelu(gate) * up), False),
    ],
    ids=["ours", "powers of two", "less range", "scales too large", "scales mixed up", "range wasted", "another gate"],
)
def test_check_judges_values_and_scales_together(candidate, is_right):
    reference = tasks.resolve(lambda gate, up: quantized(F.silu(gate) * up))
    report = check_on(torch.device("cpu"), candidate, reference, ["values"], tuple(torch.randn(2, 16, 256)))
    assert not report.unjudged and report.ok == is_right, report


LEARNED = """
template <class Real>
__device__ Real learned(Real x, Real a, float shift, Real b) { return a * x * sigmoid(b * x + shift); }
ACTLAB_ACTIVATION(learned, "(Tensor x, Tensor a, float shift, Tensor b) -> Tensor")
"""


def learned_by_pytorch(x, a, b):
    return a * x * torch.sigmoid(b * x + 0.5)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("extents", ["two scalars", "a row and a scalar", "a row and a second tensor"])
def test_learned_scalars_and_rows_are_summed_in_the_kernel(device, dtype, extents, monkeypatch):
    monkeypatch.setattr(forms, "LEAST_FOR_LEARNED", 2)
    learned = build_cell(LEARNED)["learned"]
    whole = torch.randn(40, 24, device=device).to(dtype)
    for x in (whole, whole.repeat(9, 7)[:-1, :-1].contiguous(), *(view(whole) for view in VIEWS.values())):
        shapes = {"two scalars": [(), (1,)], "a row and a scalar": [x.shape[-1:], ()]}.get(
            extents, [x.shape[-1:], x.shape]
        )
        if x.dim() == 1 and extents != "two scalars":
            continue
        a, b = (torch.randn(shape, device=device).to(dtype) for shape in shapes)
        with Session() as session:
            got = with_gradients(lambda x, a, b: learned(x, a, 0.5, b), x, a, b)
        assert device.type == "cuda" or "summing_kernel" in [one.kernel for one in session.launches]
        wanted = with_gradients(learned_by_pytorch, x.double(), a.double(), b.double())
        for own, exact in zip(got, wanted, strict=True):
            allowed = max(torch.finfo(dtype).eps, 2e-5)
            assert own.dtype == dtype
            assert_close(own.double(), exact, rtol=allowed, atol=allowed * (exact.abs().max().item() + 1))


@pytest.mark.slow
def test_the_learned_form_compiles_takes_keywords_and_leaves_other_broadcasts_alone(device, monkeypatch):
    monkeypatch.setattr(forms, "LEAST_FOR_LEARNED", 2)
    learned = build_cell(LEARNED)["learned"]
    x, scalar, column = (torch.randn(shape, device=device) for shape in [(6, 6), (1,), (6, 1)])
    compiled = torch.compile(lambda x, a, b: learned(x, a, 0.5, b), fullgraph=True, backend="aot_eager")
    for function in (compiled, lambda x, a, b: learned(x, b=b, a=a, shift=0.5)):
        for a in (scalar, column):
            assert_close(with_gradients(function, x, a, scalar), with_gradients(learned_by_pytorch, x, a, scalar))
