import copy
import pickle

import pytest
import torch

import actlab
from actlab.tasks import ChainModel
from support import ROOT, python

PAIRS = [
    (actlab.nn.ReLU(), torch.nn.ReLU()),
    (actlab.nn.LeakyReLU(0.3, inplace=True), torch.nn.LeakyReLU(0.3, inplace=True)),
    (actlab.nn.SELU(inplace=True), torch.nn.SELU(inplace=True)),
    (actlab.nn.Swish(), torch.nn.SiLU()),
]


def chain_pair(device):
    ours, plain = actlab.nn.FusedChain(12, 16, (16,)), ChainModel(12, 16, (16,))
    ours.load_state_dict(plain.state_dict())
    return ours.to(device), plain.to(device)


@pytest.mark.parametrize(("ours", "plain"), PAIRS, ids=lambda module: type(module).__name__)
def test_a_module_and_its_copies_placeholder_for_pytorchs(ours, plain, device):
    x = torch.randn(5, 7, device=device)
    for module in (ours, copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        mine, theirs = x.clone(), x.clone()
        torch.testing.assert_close((module(mine), mine), (plain(theirs), theirs))
    assert ours.extra_repr() == plain.extra_repr()


def test_fused_chain_takes_the_plain_models_state_and_survives_copying(device):
    ours, plain = chain_pair(device)
    assert set(ours.state_dict()) == {"matmul.weight", "matmul.bias", "add_value"}
    x = torch.randn(2, 5, 12, device=device)
    ours(x)
    for module in (ours, copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        torch.testing.assert_close(module(x), plain(x))


def test_an_add_value_that_cannot_fit_is_refused_at_once():
    with pytest.raises(ValueError, match=r"to be \(16,\) or \(1,\), got \(12,\)"):
        actlab.nn.FusedChain(12, 16, (12,))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_autocast_gives_eagers_dtype_and_gradients(dtype, device):
    ours, plain = chain_pair(device)
    x = torch.randn(5, 12, device=device)
    with torch.autocast(device.type, dtype):
        got, wanted = ours(x), plain(x)
    assert got.dtype == torch.float32
    torch.testing.assert_close(got, wanted)
    got.sum().backward(), wanted.sum().backward()
    torch.testing.assert_close(ours.add_value.grad, plain.add_value.grad)
    torch.testing.assert_close(ours.matmul.weight.grad.to(dtype), plain.matmul.weight.grad.to(dtype))


@pytest.mark.slow
def test_two_ranks_train_from_a_cold_cache(tmp_path):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    done = python(
        *launcher, ROOT / "tests/operators/train_two_ranks.py", ACTLAB_CACHE_DIR=tmp_path, GLOO_SOCKET_IFNAME="lo"
    )
    assert done.stdout.count("gradients agree") == 2, done.stderr


def test_fx_traces_the_modules():
    model = torch.nn.Sequential(actlab.nn.FusedChain(4, 4, 4), actlab.nn.Swish(inplace=True), actlab.nn.ReLU())
    x = torch.randn(3, 4, requires_grad=True)
    traced, plain = (torch.autograd.grad(one(x).sum(), x) for one in (torch.fx.symbolic_trace(model), model))
    torch.testing.assert_close(traced, plain)


def test_fx_traces_the_norm_and_the_loss():
    class Head(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = actlab.nn.RMSNorm(4)

        def forward(self, x, labels):
            return actlab.functional.cross_entropy(self.norm(x), labels, ignore_index=1, reduction="sum")

    model, x, labels = Head(), torch.randn(3, 4, requires_grad=True), torch.tensor([0, 1, 3])
    traced, plain = (
        torch.autograd.grad(one(x, labels), [x, model.norm.weight]) for one in (torch.fx.symbolic_trace(model), model)
    )
    torch.testing.assert_close(traced, plain)
