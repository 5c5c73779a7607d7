"""Problems of every signature: what probing finds, and that right and wrong answers are told apart."""

import functools

import pytest
import torch
import torch.nn.functional as F

import actlab
from actlab.checking.check import ON_ORDINARY_VALUES, check_on
from actlab.checking.inference import signature_of
from actlab.notebook import exercise
from actlab.tasks import Task, resolve
from support import each_task

CPU = torch.device("cpu")
torch.manual_seed(0)
X, W, LABELS = torch.randn(6, 10), torch.randn(10), torch.tensor([3, 0, 7, 7, 1, 4])


def swiglu(gate, up):
    return F.silu(gate) * up


def mix(a, b, c):
    return torch.sigmoid(a) * b + c


def halves(x):
    a, b = x.chunk(2, -1)
    return F.silu(a) * b


def softmax(x):
    return x.softmax(-1)


def rms_norm(x, weight, eps=1e-5):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight


def moments(x):
    return x.mean(-1), x.square().mean(-1)


def losses(x, labels):
    return F.cross_entropy(x, labels, reduction="none")


def total(x):
    return x.sum()


class WithGradients(torch.autograd.Function):
    """The reference's values, with its gradients changed by `spoil`."""

    @staticmethod
    def forward(ctx, reference, spoil, *arguments):
        ctx.save_for_backward(*arguments)
        ctx.reference, ctx.spoil = reference, spoil
        return reference(*arguments)

    @staticmethod
    def backward(ctx, *incoming):
        leaves = [one.detach().requires_grad_(one.is_floating_point()) for one in ctx.saved_tensors]
        with torch.enable_grad():
            torch.autograd.backward(ctx.reference(*leaves), incoming)
        return None, None, *ctx.spoil(*(one.grad for one in leaves))


def spoilt(reference, spoil):
    return functools.partial(WithGradients.apply, reference, spoil)


def in_memory_order(x):
    """As a kernel that ignores strides reads it."""
    return x.as_strided(x.shape, torch.empty(x.shape, device="meta").stride()) if 0 not in x.stride() else x


def kinds(report):
    return [(finding.level, finding.kind) for finding in report.findings]


@pytest.mark.parametrize(
    ("reference", "example", "arguments", "structure", "more"),
    [
        (torch.tanh, None, "FULL", "ELEMENTWISE", {}),
        (mix, None, "FULL FULL FULL", "ELEMENTWISE", {}),
        (functools.partial(rms_norm, weight=2.0), None, "FULL", "ROW_WISE", {}),
        (halves, None, "FULL", "ROW_WISE", {"width_step": 2}),
        (moments, None, "FULL", "ROW_WISE", {"results": 2}),
        (total, None, "FULL", "OPAQUE", {"is_resizable": True}),
        (lambda x: x.softmax(0), None, "FULL", "OPAQUE", {}),
        (lambda x: x + torch.arange(x.shape[-1]), None, "FULL", "ROW_WISE", {}),
        (F.leaky_relu, (X, 0.3), "FULL NUMBER", "ELEMENTWISE", {}),
        (torch.mul, (W, X), "ROW FULL", "ELEMENTWISE", {}),
        (rms_norm, (X, W), "FULL ROW", "ROW_WISE", {"width": None}),
        (lambda x, s: x * s[:, None], (torch.ones(4, 4), torch.ones(4)), "FULL PER_ROW", "ELEMENTWISE", {}),
        (losses, (X, LABELS), "FULL PER_ROW", "ROW_WISE", {"least_width": 8, "ranks": (2, 1)}),
        (F.cross_entropy, (X, LABELS), "FULL PER_ROW", "OPAQUE", {"is_resizable": True}),
        (lambda x: x.softmax(1), (X,), "FULL", "ROW_WISE", {"ranks": (2,)}),
        (F.linear, (X, torch.ones(3, 10)), "FULL FIXED", "ROW_WISE", {"width": 10}),
        (F.conv1d, (torch.ones(2, 3, 9), torch.ones(4, 3, 2)), "FULL FIXED", "OPAQUE", {"is_resizable": False}),
        (F.binary_cross_entropy, (X.sigmoid(), X.sigmoid()), "FULL FULL", "OPAQUE", {"is_resizable": False}),
    ],
)
def test_what_probing_finds(reference, example, arguments, structure, more):
    signature = signature_of(Task("reference", reference), CPU, example)
    assert " ".join(one.kind.name for one in signature.arguments) == arguments
    assert signature.structure.name == structure
    assert {name: getattr(signature, name) for name in more} == more


@each_task
def test_a_tasks_signature_is_what_probing_finds(task):
    example = [torch.ones(one.shape((3, 5))) for one in task.signature.arguments]
    found = signature_of(Task(task.name, task.reference), CPU, example)
    assert [one.kind for one in found.arguments] == [one.kind for one in task.signature.arguments]
    assert (found.structure, found.results, found.ranks) == (task.signature.structure, 1, task.signature.ranks)


def backwards_sum(x):
    """One float32 after another, from the far end: the least accurate order that a kernel would take."""
    if x.numel() == 0:
        return x.sum()
    wide = x.detach().flatten().flip(0).to(torch.promote_types(x.dtype, torch.float32)).cpu().numpy()
    return (x - x.detach()).nan_to_num(0.0).sum() + torch.tensor(wide.cumsum()[-1]).to(x)


RIGHT = {
    "a gate": (lambda gate, up: gate * up / (1 + torch.exp(-gate)), swiglu, None),
    "three tensors": (lambda a, b, c: torch.addcmul(c, a.sigmoid(), b), mix, None),
    "half as wide": (lambda x: F.silu(x[..., : x.shape[-1] // 2]) * x[..., x.shape[-1] // 2 :], halves, None),
    "softmax": (lambda x: x.log_softmax(-1).exp(), softmax, None),
    "a row of weights": (lambda x, w, eps: F.rms_norm(x, w.shape, w, eps), rms_norm, (X, W, 1e-3)),
    "a tuple": (lambda x: [x.sum(-1) / x.shape[-1], (x * x).sum(-1) / x.shape[-1]], moments, None),
    "values and indices": (lambda x: (x.amax(-1), x.argmax(-1)), lambda x: x.max(-1), None),
    "labels": (lambda x, labels: x.logsumexp(-1) - x.gather(-1, labels[..., None])[..., 0], losses, (X, LABELS)),
    "ties in a sort": (lambda x: x.sort(stable=True), lambda x: x.sort(), X),
    "the last of a tie": (lambda x: x.shape[-1] - 1 - x.flip(-1).argmax(-1), lambda x: x.argmax(-1), None),
    "the gradient at a tie": (lambda x: x.amax(-1), lambda x: x.max(-1)[0], X.bfloat16()),
    "in place, as the reference": (torch.relu_, torch.nn.ReLU(inplace=True), None),
    "a variance in one pass": (
        lambda x: (x - x.mean(-1, True)) * ((x * x).mean(-1, True) - x.mean(-1, True) ** 2 + 1e-5).rsqrt(),
        lambda x: F.layer_norm(x, x.shape[-1:]),
        None,
    ),
    "a mask": (lambda x, keep: x * keep, lambda x, keep: x.masked_fill(~keep, 0), (X, X > 0)),
    "a sum in another order": (backwards_sum, total, None),
    "a sum of squares in another order": (lambda x: backwards_sum(x * x), lambda x: x.square().sum(), None),
    "tiny results": (lambda x: 1e-12 * x * x.sigmoid(), lambda x: 1e-12 * F.silu(x), None),
    "a matrix": (lambda x, w: (x[..., None, :] * w).sum(-1), F.linear, (X, torch.randn(3, 10))),
    "bfloat16": (lambda x, w: rms_norm(x.float(), w.float()).to(x.dtype), rms_norm, (X.bfloat16(), W.bfloat16())),
    "a narrow domain": (
        lambda p, t: -(t * p.log() + (1 - t) * (1 - p).log()).mean(),
        F.binary_cross_entropy,
        (X.sigmoid(), X.flip(0).sigmoid()),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", RIGHT)
def test_another_way_to_the_same_answer_is_right(name):
    candidate, reference, example = RIGHT[name]
    report = actlab.check(candidate, reference, example=example)
    assert report.ok and not {"approximation", "no-gradient"} & {kind for _, kind in kinds(report)}, report


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a gate", "half as wide", "softmax", "a row of weights", "a tuple", "labels"])
def test_a_function_agrees_with_itself_in_everything(name):
    _, reference, example = RIGHT[name]
    report = actlab.check(reference, reference, example=example)
    assert report.ok and not report.findings, report


def softmax_over_the_first(columns):
    def candidate(x):
        top = x.amax(-1, keepdim=True)
        return (x - top).exp() / (x - top).exp()[..., : columns(x.shape[-1])].sum(-1, keepdim=True)

    return candidate


def only_65535_rows(x):
    y = softmax(x)
    y.view(-1, x.shape[-1])[65535:] = 0
    return y


def sum_in_its_own_dtype(x):
    """Of squares, in 32 running sums, as a warp would."""
    if x.element_size() > 2:
        return x.square().sum(-1)
    return sum(F.pad(x.square(), (0, -x.shape[-1] % 32)).split(32, -1)).sum(-1)


def first_rows_scale(x, weight):
    return x * torch.rsqrt(x.reshape(-1, x.shape[-1])[0].square().mean() + 1e-5) * weight


WRONG = {
    "swapped": (lambda gate, up: swiglu(up, gate), swiglu, None, "values"),
    "the third is ignored": (lambda a, b, c: mix(a, b, b), mix, None, "values"),
    "the second gradient": (spoilt(swiglu, lambda a, b: (a, 1.05 * b)), swiglu, None, "gradient"),
    "no second gradient": (lambda a, b: swiglu(a, b.detach()), swiglu, None, "gradient"),
    "the third gradient": (spoilt(mix, lambda a, b, c: (a, b, b)), mix, None, "gradient"),
    "the weights' gradient": (spoilt(rms_norm, lambda x, w: (x, w.roll(1))), rms_norm, (X, W), "gradient"),
    "a tuple's gradient": (lambda x: (x.mean(-1), x.detach().square().mean(-1)), moments, None, "gradient"),
    "a gradient with labels": (spoilt(losses, lambda x, _: (x.abs(), None)), losses, (X, LABELS), "gradient"),
    "interleaved halves": (lambda x: F.silu(x[..., ::2]) * x[..., 1::2], halves, None, "values"),
    "not halved": (F.silu, halves, None, "shape"),
    "all zeros": (torch.zeros_like, softmax, None, "values"),
    "tiny zeros": (torch.zeros_like, lambda x: 1e-9 * x.tanh(), None, "values"),
    "a row of 128 at most": (softmax_over_the_first(lambda width: 128), softmax, None, "size"),
    "a row of 1024 at most": (softmax_over_the_first(lambda width: 1024), softmax, None, "size"),
    "a wide row's tail": (softmax_over_the_first(lambda w: w - w % 256 * (w > 1024)), softmax, None, "size"),
    "very many rows": (only_65535_rows, softmax, None, "size"),
    "another row's scale": (first_rows_scale, rms_norm, (X, W), "values"),
    "the example's width": (lambda x, w: rms_norm(x, w) * (x.shape[-1] == 10), rms_norm, (X, W), "size"),
    "the second result": (lambda x: (x.mean(-1), x.var(-1)), moments, None, "values"),
    "one result of two": (lambda x: x.mean(-1), moments, None, "shape"),
    "indices": (lambda x: (x.amax(-1), x.argmin(-1)), lambda x: x.max(-1), None, "values"),
    "the first label for all": (lambda x, y: losses(x, y.flatten()[0].expand(y.shape)), losses, (X, LABELS), "values"),
    "labels changed": (lambda x, y: losses(x, y) + 0 * y.zero_(), losses, (X, LABELS), "input-changed"),
    "a number is ignored": (lambda x, slope: F.leaky_relu(x), F.leaky_relu, (X, 0.3), "values"),
    "a sum's last term": (lambda x: x.flatten()[: x.numel() - (x.numel() == 4099)].sum(), total, None, "size"),
}


def report_on(name):
    """Of the probes on ordinary values, and the one that is to find this mistake."""
    candidate, reference, example, kind = WRONG[name]
    more = {"size": ["sizes"], "gradient": ["gradient"]}.get(kind, [])
    return check_on(actlab.device(), candidate, resolve(reference), [*ON_ORDINARY_VALUES, *more], example)


@pytest.mark.parametrize("name", WRONG)
def test_a_mistake_is_wrong(name):
    report = report_on(name)
    assert not report.ok and kinds(report)[0] == ("wrong", WRONG[name][-1]), report


@pytest.mark.slow
@pytest.mark.parametrize(
    ("candidate", "reference", "example", "kind"),
    [
        (lambda x: x.exp() / x.exp().sum(-1, keepdim=True), softmax, None, "extreme"),
        (lambda a, b: swiglu(a, b.nan_to_num()), swiglu, None, "non-finite"),
        (lambda x, w: F.conv1d(x, w).nan_to_num(), F.conv1d, (X.view(2, 3, 10), torch.ones(4, 3, 2)), "non-finite"),
        (lambda a, b: swiglu(a, b).detach(), swiglu, None, "no-gradient"),
        (lambda x, w: rms_norm(x, w, eps=0), rms_norm, (X, W), "near-zero"),
        (spoilt(swiglu, lambda a, b: (a, 1.00005 * b)), swiglu, None, "approximation"),
    ],
)
def test_a_weakness_is_fragile(candidate, reference, example, kind):
    report = actlab.check(candidate, reference, example=example)
    assert report.ok and ("fragile", kind) in kinds(report), report


@pytest.mark.parametrize("name", ["swapped", "the second gradient", "the weights' gradient", "the first label for all"])
def test_the_line_of_a_finding_gives_its_numbers(name):
    candidate, reference, example, _ = WRONG[name]
    finding, pasted = report_on(name).findings[0], {}
    exec(finding.input, {"torch": torch}, pasted)
    grad_y = pasted.pop("grad_y", None)
    place = finding.message.partition(" is ")[0].split(" ", 1 + 3 * finding.message.count(" = "))[-1]
    for function, text in ((candidate, finding.got), (reference, finding.wanted)):
        leaves = {name: one.clone().requires_grad_(one.is_floating_point()) for name, one in pasted.items()}
        y = function(*leaves.values())
        if grad_y is not None:
            y.backward(grad_y)
        assert eval(place, leaves | {"result" if "y" in leaves else "y": y}).item() == pytest.approx(
            float(text), rel=1e-3
        )


def test_labels_keep_the_examples_values_and_stay_within_the_width():
    def watching(x, labels):
        assert labels.dtype == torch.int64 and set(labels.flatten().tolist()) <= set(LABELS.tolist())
        assert x.shape[-1] >= 8
        return picked(x, labels)

    def picked(x, labels):
        return (x * (torch.arange(x.shape[-1], device=x.device) == labels[..., None])).sum(-1)

    report = actlab.check(watching, picked, example=(X, LABELS))
    assert report.ok and not report.findings, report


def test_the_candidate_is_never_given_what_the_reference_refuses():
    def accepts(x):
        return x.dim() == 2 and x.numel() > 0 and x.is_contiguous() and x.dtype != torch.float16 and x.shape[0] != 33

    def reference(x):
        assert accepts(x) and x.isfinite().all()
        return x.tanh()

    given = []
    report = actlab.check(lambda x: given.append(accepts(x)) or reference(x), reference)
    assert report.ok and not report.findings, report
    assert len(given) > 20 and all(given)


def test_a_module_with_weights_is_tried_on_its_example_and_left_as_it_was():
    mine, reference = (torch.nn.Sequential(torch.nn.Conv1d(3, 4, 2), torch.nn.BatchNorm1d(4)) for _ in range(2))
    assert actlab.check(mine, reference, example=torch.rand(5, 3, 9)).ok
    assert not reference[1].running_mean.any() and reference[1].num_batches_tracked == mine[1].num_batches_tracked == 0
    assert not actlab.check(mine[:1].append(torch.nn.BatchNorm1d(4, eps=1.0)), reference, example=X.view(2, 3, 10)).ok


def test_a_fresh_norm_layers_ones_and_zeros_hide_nothing():
    class Swapped(torch.nn.LayerNorm):
        def forward(self, x):
            return (F.layer_norm(x, self.normalized_shape) + self.bias) * self.weight

    assert not actlab.check(torch.nn.LayerNorm(10), torch.nn.LayerNorm(10)).findings
    assert kinds(actlab.check(Swapped(10), torch.nn.LayerNorm(10), example=X)) == [("wrong", "values")]


def test_an_exercise_reads_the_signature_too():
    assert "It is right, but PyTorch" in exercise(RIGHT["a row of weights"][0], rms_norm, example=(X, W, 1e-3)).text
    assert "For gate = " in exercise(lambda gate, up: gate * up, swiglu).text


def test_what_cannot_be_judged_is_not_blamed_on_the_candidate():
    reports = {
        "give them as example=": actlab.check(torch.mul, torch.mul),
        "between 0 and 1": actlab.check(swiglu, lambda p, t: F.binary_cross_entropy(p, t)),
        "another answer each time": actlab.check(F.dropout, F.dropout),
        "the reference returns float": actlab.check(total, lambda x: 1.0),
        "the reference raised RuntimeError": actlab.check(rms_norm, rms_norm, example=(X, W[:3])),
    }
    for message, report in reports.items():
        assert message in report.unjudged and not report.findings


def test_a_bad_example_names_the_cause(without_gpu):
    with pytest.raises(TypeError, match=r"with a tensor among them, as in \(x, weight\); got \(3, 4\)"):
        actlab.check(total, total, example=(3, 4))
    with pytest.raises(ValueError, match=r"example\[1\] is on the meta device"):
        actlab.check(swiglu, swiglu, example=(X, X.to("meta")))
    with pytest.raises(ValueError, match="example or row_arguments, not both"):
        exercise(rms_norm, rms_norm, example=(X, W), row_arguments=["weight"])
    large = torch.ones(()).expand(1 << 12, 3, 1 << 12)
    assert "give a smaller one" in actlab.check(F.conv1d, F.conv1d, example=(large, torch.ones(4, 3, 2))).unjudged
    report = actlab.check(softmax, softmax, example=large)
    assert report.ok and "the example itself, which is too large here" in report.not_tried
