"""As PyTorch's own operators: distributed and nested tensors, lengths from the data, batched gradients."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.testing import assert_close

from actlab import functional
from support import ACTIVATIONS, ROOT, arguments_for, each_task, python


def gradients(function, *arguments):
    leaves = [one.detach().requires_grad_() for one in arguments]
    y = function(*leaves)
    y = y.values() if y.is_nested else y
    return y, *(one.values() if one.is_nested else one for one in torch.autograd.grad(y.sin().sum(), leaves))


def jagged(lengths, *rest, device="cpu"):
    return torch.nested.nested_tensor([torch.randn(one, *rest) for one in lengths], layout=torch.jagged, device=device)


@each_task
def test_jagged(task, device):
    x = jagged([3, 0, 5], 2, 8, device=device)
    others = [x.cos() if one.follows_rows else torch.randn(8, device=device) for one in task.signature.arguments[1:]]

    def reference(*arguments):  # PyTorch lacks some of these for nested tensors
        return task.reference(*(one.values() if one.is_nested else one for one in arguments))

    assert task.operator(x, *others).shape == x.shape
    assert_close(gradients(task.operator, x, *others), gradients(reference, x, *others))


def test_jagged_beside_dense_tensors_transposed_and_in_place():
    x = jagged([3, 5], 2, 8)
    for up in (torch.randn(8), torch.randn(2, 1, 2, 8), torch.tensor(2.0)):
        assert_close(functional.swiglu(x, up).values(), (F.silu(x) * up).values())
    assert_close(functional.swiglu(up, x).values(), (F.silu(up) * x).values())
    heads = x.transpose(1, 2)
    assert_close(functional.softmax(heads).unbind(), [one.softmax(-1) for one in heads.unbind()])
    wanted = x.values().relu()
    assert functional.relu(x, inplace=True) is x and torch.equal(x.values(), wanted)


def test_jagged_rows():
    x, weight = jagged([3, 5], 8), torch.randn(8)
    got = functional.swiglu(functional.rms_norm(x, (8,), weight))
    gate, up = F.rms_norm(x.values(), (8,), weight).chunk(2, -1)
    assert got.offsets() is x.offsets()
    assert_close(got.values(), F.silu(gate) * up)


def test_softmax_over_the_ragged_dimension():
    x = jagged([3, 1, 5], 4)
    by_pieces = lambda x: torch.cat([one.softmax(0) for one in x.values().split([3, 1, 5])])  # noqa: E731
    assert_close(gradients(lambda x: functional.softmax(x, 1), x), gradients(by_pieces, x))


@pytest.mark.slow
def test_jagged_under_compile():
    x = jagged([3, 2, 5], 8)
    compiled = torch.compile(
        lambda x: functional.softmax(functional.swiglu(x, x * 2)), backend="aot_eager", fullgraph=True
    )
    assert_close(gradients(compiled, x), gradients(lambda x: (F.silu(x) * x * 2).softmax(-1), x))


@pytest.mark.slow
def test_dtensors_on_two_ranks():
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    done = python(*launcher, ROOT / "tests/operators/sharded.py", GLOO_SOCKET_IFNAME="lo")
    assert done.returncode == 0 and done.stdout.count("all agree") == 2, done.stderr


class OnSomeRows(torch.nn.Module):
    def __init__(self, task, function):
        super().__init__()
        self.function, self.follow = function, [one.follows_rows for one in task.signature.arguments[1:]]

    def forward(self, x, *others):
        chosen = (x[:, 0] > 0).nonzero()[:, 0]
        others = [
            one[chosen].T.contiguous().T if follows else one for one, follows in zip(others, self.follow, strict=True)
        ]
        return self.function(x[chosen].repeat(1, 2)[:, :8], *others)


@pytest.mark.parametrize(
    "task",
    [pytest.param(one, marks=[pytest.mark.slow] * (name != "swiglu"), id=name) for name, one in ACTIVATIONS.items()],
)
def test_a_number_of_rows_that_depends_on_the_data(task):
    ours, theirs = OnSomeRows(task, task.operator), OnSomeRows(task, task.reference)
    arguments = arguments_for(task, torch.randn(6, 8))
    exported = torch.export.export(ours, tuple(arguments)).module()
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    for rows in (4, 1, 0):
        arguments[0][:, 0] = rows - torch.arange(6)
        assert_close(exported(*arguments), theirs(*arguments))
        with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
            assert_close(gradients(compiled, *arguments), gradients(theirs, *arguments))


@each_task
def test_vmap_over_autograd_grad(task, device):
    arguments = [one.requires_grad_() for one in arguments_for(task, torch.randn(3, 8, device=device))]
    incoming = torch.randn(3, 5, 8, device=device)

    def batched(function):
        y = function(*arguments)
        return torch.vmap(lambda one: torch.autograd.grad(y, arguments, one, retain_graph=True), 1)(incoming)

    assert_close(batched(task.operator), batched(task.reference))


@pytest.mark.parametrize(("given", "dtype"), [(torch.bfloat16, torch.float32), (torch.int64, torch.float64)])
def test_softmax_converts_its_input_first(device, given, dtype):
    x = (4 * torch.randn(3, 8, device=device)).to(given)
    assert_close(functional.softmax(x, 0, dtype=dtype), F.softmax(x, 0, dtype=dtype))


def in_forward_mode(x):
    with forward_ad.dual_level():
        return functional.swish(forward_ad.make_dual(x, x))


def twice_under_vmap(x):
    y = functional.relu(x.requires_grad_())
    return torch.vmap(lambda one: torch.autograd.grad(y, x, one, create_graph=True))(torch.ones(2, 4))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (torch.func.grad(lambda x: functional.swish(x).sum()), "swish has no gradients under torch.func"),
        (in_forward_mode, "swish has no forward-mode gradients"),
        (twice_under_vmap, "takes no create_graph=True under torch.vmap"),
        (lambda x: functional.relu(torch.nested.nested_tensor([x])), "only with layout=torch.jagged"),
        (lambda x: functional.softmax(jagged([2, 3], 4), 0), "cannot work along dimension 0"),
        (lambda x: functional.softmax(jagged([2, 3], 4), 3), "dim 3 is out of range"),
        (lambda x: functional.swiglu(jagged([2, 3], 4), jagged([3, 2], 4)), "must share their offsets"),
        (functools.partial(functional.softmax, dtype=torch.int32), "expected float32, .* got int32"),
    ],
)
def test_what_is_refused_gets_one_clear_line(call, message):
    with pytest.raises((RuntimeError, IndexError), match=message) as caught:
        call(torch.randn(4))
    assert "\n" not in str(caught.value)
