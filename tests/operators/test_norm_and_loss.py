import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import actlab
import actlab.tasks
from actlab import functional
from actlab.common.errors import BuildError, KernelError
from actlab.emulator.session import Session
from actlab.notebook.magic import build_cell
from support import VIEWS, each_dtype, require_gpu_memory, with_gradients

ROW_FORMULAS = """
template <class Real>
__device__ Real size(Real x, float power, Real gain, Real bias) { return pow(abs(x * gain), power); }
template <class Real>
__device__ Real my_norm(Real x, float power, Real gain, Real bias, Real mean) { return x / (1 + mean) * gain + bias; }
ACTLAB_ROW_FORMULA(my_norm, size, "(Tensor x, float power, Tensor gain, Tensor bias) -> Tensor")
"""


@pytest.fixture(autouse=True)
def with_the_emulators_checks(request):
    if "traced" in request.node.name:
        yield
    else:
        with Session():
            yield


def norm(function, **options):
    return lambda x, *weight: function(x, x.shape[-1:], *weight, **options)


def agree(ours, theirs, *arguments):
    """With the exact result, to the rounding of the dtype."""
    got = with_gradients(ours, *arguments)
    wanted = with_gradients(theirs, *(one.double() if one.is_floating_point() else one for one in arguments))
    for one, exact in zip(got, wanted, strict=True):
        eps = max(torch.finfo(one.dtype).eps, 1e-13 if one.dtype == torch.float64 else 4e-6)
        size = exact.nan_to_num(0, 0, 0).abs().max().item() if exact.numel() else 0
        assert_close(one.double(), exact, rtol=2 * eps, atol=eps * size + 1e-7 * eps, equal_nan=True)


# Rows that share a warp, fill one, take a block, and are wider than a block holds.
@each_dtype
@pytest.mark.parametrize(
    "shape", [(1,), (37, 8), (2, 35, 128), (5, 1001), (3, 1536), (35, 520), (2, 17_000), (2, 16_387)]
)
def test_rms_norm(device, dtype, shape):
    x, weight = torch.randn(shape, device=device).to(dtype), torch.randn(shape[-1], device=device).to(dtype)
    agree(norm(functional.rms_norm, eps=0.5), norm(F.rms_norm, eps=0.5), x, weight)


def test_rms_norm_on_more_rows_than_there_are_teams_has_the_same_bits_each_time(device):
    x, weight = (
        torch.randn(2100 if device.type == "cpu" else 300_000, 72, device=device),
        torch.randn(72, device=device),
    )
    agree(norm(functional.rms_norm, eps=1e-5), norm(F.rms_norm, eps=1e-5), x, weight)
    first, second = (with_gradients(norm(functional.rms_norm), x, weight) for _ in range(2))
    assert all(map(torch.equal, first, second))


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views(device, view):
    x = view(torch.randn(40, 24, device=device))
    weight = torch.randn(2 * x.shape[-1], device=device)[::2]
    agree(norm(functional.rms_norm, eps=1e-5), norm(F.rms_norm, eps=1e-5), x, weight)
    agree(lambda x: norm(functional.rms_norm, eps=1e-5)(x).sum(-1), lambda x: norm(F.rms_norm, eps=1e-5)(x).sum(-1), x)
    labels = torch.randint(x.shape[x.dim() > 1], x.shape[:1] + x.shape[2:] if x.dim() > 1 else (), device=device)
    agree(functional.cross_entropy, F.cross_entropy, x, labels)


@pytest.mark.filterwarnings("ignore:Mismatch dtype")
def test_rms_norm_takes_what_pytorchs_takes(device):
    x = 1e-3 * torch.randn(3, 4, 6, device=device)
    for given, shape, weight in [
        (x, (4, 6), torch.randn(4, 6, device=device)),
        (x.bfloat16(), [6], torch.randn(6, device=device)),
        (x.half(), (6,), None),
        (x[:0], (6,), torch.randn(6, device=device)),
        (x[..., :0], (0,), None),
    ]:
        assert_close(functional.rms_norm(given, shape, weight), F.rms_norm(given, shape, weight))
    assert with_gradients(norm(functional.rms_norm), x[:0], x[0, 0])[2].tolist() == [0] * 6
    ours, theirs = actlab.nn.RMSNorm(6, eps=0.1, device=device), torch.nn.RMSNorm(6, eps=0.1, device=device)
    torch.nn.init.normal_(theirs.weight)
    ours.load_state_dict(theirs.state_dict())
    assert_close(ours(x), theirs(x))


@pytest.mark.slow
def test_a_row_formula_of_ones_own(device):
    def reference(x, gain, bias):
        return x / (1 + (x * gain).abs().pow(3).mean(-1, keepdim=True)) * gain + bias

    my_norm = build_cell(ROW_FORMULAS)["my_norm"]
    for width in (5, 8300):
        arguments = [torch.randn(shape, device=device) for shape in [(3, width), (width,), (width,)]]
        agree(lambda x, *rest: my_norm(x, 3.0, *rest), reference, *arguments)
    with pytest.raises(RuntimeError, match=r"expected weights of shape \(8300,\)"):
        my_norm(arguments[0], 3.0, arguments[0], arguments[2])


@pytest.mark.slow
def test_a_row_formula_without_weights_and_one_that_forgets_the_mean(without_nvcc):
    text = """template <class Real> __device__ Real itself(Real x) { return x; }
    template <class Real> __device__ Real centred(Real x, Real mean) { return x - mean; }
    ACTLAB_ROW_FORMULA(centred, itself, "(Tensor x) -> Tensor")"""
    report = actlab.check(build_cell(text)["centred"], lambda x: x - x.mean(-1, keepdim=True))
    assert report.ok and not report.unjudged
    with pytest.raises(BuildError, match="centred one of those and then the mean"):
        build_cell(text.replace("Real x, Real mean) { return x - mean", "Real x) { return x"))
    with pytest.raises(BuildError, match="itself must be .* function of all the schema's arguments"):
        build_cell(text.replace("Tensor x", "Tensor x, Tensor weight").replace("Real mean", "Real weight, Real mean"))


@each_dtype
@pytest.mark.parametrize(("rows", "classes"), [(1, 1), (37, 3), (9, 64), (5, 1001), (3, 20_003)])
def test_cross_entropy(device, dtype, rows, classes):
    logits = (3 * torch.randn(rows, classes, device=device)).to(dtype)
    labels = torch.randint(classes, (rows,), device=device)
    labels[0], labels[-1] = 0, classes - 1
    labels[1::4] = -100
    before = logits.clone()
    agree(
        *(lambda *given, f=f: f(*given, reduction="none") for f in (functional.cross_entropy, F.cross_entropy)),
        logits,
        labels,
    )
    assert functional.cross_entropy(logits, labels).dtype == torch.promote_types(dtype, torch.float32)
    assert torch.equal(logits, before)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("labels", [[2, 0, 1, 2], [2, 2, 2, 2], []])
def test_reductions_with_ignored_masked_and_large_logits(device, reduction, labels):
    logits = torch.randn(4, 40, device=device)[: len(labels)] + 1e4
    logits[:, 5:] = -torch.inf
    ours, theirs = (
        lambda *given, f=f: f(*given, ignore_index=2, reduction=reduction)
        for f in (functional.cross_entropy, F.cross_entropy)
    )
    agree(ours, theirs, logits, torch.tensor(labels, dtype=torch.int64, device=device))


def test_the_loss_keeps_only_the_logits_and_two_numbers_a_row():
    logits, saved = torch.randn(4, 100).bfloat16().requires_grad_(), []
    with torch.autograd.graph.saved_tensors_hooks(lambda one: saved.append(one) or one, lambda one: one):
        functional.cross_entropy(logits, torch.arange(4))
    assert [one.data_ptr() for one in saved if one.numel() > 8] == [logits.data_ptr()]


@pytest.mark.parametrize("label", [5, -1, 1 << 40])
def test_a_label_out_of_range_is_an_error(label):
    with pytest.raises(KernelError, match="label < classes"):
        functional.cross_entropy(torch.randn(2, 5), torch.tensor([0, label]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: functional.rms_norm(x, (4,)), r"normalized_shape \(4,\) does not fit x of shape \(2, 5\)"),
        (lambda x: functional.rms_norm(x, (5,), x), r"weights of shape \(2, 5\)"),
        (lambda x: functional.rms_norm(x.long(), (5,), eps=1.0), "expected float32"),
        (lambda x: functional.cross_entropy(x, x), "class numbers in int64"),
        (lambda x: functional.cross_entropy(x, torch.arange(5)), r"labels of shape \(5,\) do not fit"),
        (lambda x: functional.cross_entropy(x, torch.arange(2), reduction="all"), "expected reduction"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
        call(torch.randn(2, 5))


def test_the_naive_kernels(device):
    x, weight, labels = (
        torch.randn(3, 300, device=device),
        torch.randn(300, device=device),
        torch.arange(3, device=device),
    )
    assert_close(actlab.load("norm_and_loss").rms_norm_naive(x, weight), F.rms_norm(x, (300,), weight, 1e-6))
    losses = actlab.load("norm_and_loss").cross_entropy_naive(x, labels)
    assert_close(losses, F.cross_entropy(x, labels, reduction="none"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rms_norm", "cross_entropy", "swiglu_float8"])
def test_each_is_a_task_whose_tuned_and_naive_kernels_are_right(name, device, monkeypatch):
    monkeypatch.setenv("ACTLAB_DEVICE", device.type)
    task = actlab.tasks.TASKS[name]
    assert not actlab.check(task.operator, name).findings
    assert actlab.check(getattr(actlab.load(task.file), f"{name}_naive"), name).ok
    assert not actlab.check(lambda x, *rest: task.operator(x.flip(-1), *rest), name).ok


@pytest.mark.slow
@pytest.mark.parametrize("way", ["compile", "export", "vmap", "meta"])
def test_traced(device, way):
    class Model(torch.nn.Module):
        def __init__(self, functions, gate):
            super().__init__()
            self.rms_norm, self.cross_entropy, self.gate = functions.rms_norm, functions.cross_entropy, gate

        def forward(self, x, weight, labels):
            return self.cross_entropy(self.gate(self.rms_norm(x, (16,), weight)), labels)

    ours, theirs = Model(functional, functional.swiglu), Model(F, lambda h: F.silu(h[:, :8]) * h[:, 8:])
    x, weight, labels = (
        torch.randn(6, 16, device=device),
        torch.randn(16, device=device),
        torch.arange(6, device=device),
    )
    if way == "meta":
        assert [one.shape for one in with_gradients(ours, x.to("meta"), weight.to("meta"), labels.to("meta"))] == [
            (),
            (6, 16),
            (16,),
        ]
        return
    if way == "compile":
        ours = torch.compile(ours, fullgraph=True, dynamic=True, backend="aot_eager")
    elif way == "export":
        ours = torch.export.export(ours, (x, weight, labels)).module()
    else:
        ours, theirs, x = *(torch.vmap(one, (0, None, None)) for one in (ours, theirs)), torch.stack([x, x.cos()])
    assert_close(with_gradients(ours, x, weight, labels), with_gradients(theirs, x, weight, labels))


@pytest.mark.gpu
@pytest.mark.slow
def test_over_two_to_the_31_elements():
    require_gpu_memory(24)
    x = torch.randn((1 << 31) // 4100 + 3, 4100, dtype=torch.bfloat16, device="cuda")
    labels, weight = torch.randint(4100, x.shape[:1], device="cuda"), torch.randn_like(x[0])
    for function in (
        lambda x: functional.rms_norm(x, (4100,), weight),
        lambda x: functional.cross_entropy(x, labels[-len(x) :], reduction="none"),
        functional.swiglu,
    ):
        y = function(whole := x.detach().requires_grad_())
        (gradient,) = torch.autograd.grad(y, whole, y)
        small = function(last := x[-3:].clone().requires_grad_())
        assert_close((y[-3:], gradient[-3:]), (small, *torch.autograd.grad(small, last, small)))
        del y, gradient
