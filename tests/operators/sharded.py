"""One rank of test_dtensors_on_two_ranks."""

import functools
import itertools

import pytest
import torch
import torch.nn.functional as F
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.debug import CommDebugMode
from torch.testing import assert_close

from actlab import functional
from actlab.tasks import TASKS

mesh = init_device_mesh("cpu", (2,))
torch.manual_seed(0)


def spread(tensor, placement):
    if placement.is_partial():
        return DTensor.from_local(tensor / 2, mesh, [placement]).detach()
    return distribute_tensor(tensor, mesh, [placement if tensor.dim() == 2 else Replicate()])


def agree(ours, theirs, tensors, placements):
    given = [spread(*pair).requires_grad_() for pair in zip(tensors, placements, strict=False)]
    plain = [one.clone().requires_grad_() for one in tensors]
    y, wanted = ours(*given), theirs(*plain)
    assert_close(y.full_tensor(), wanted)
    got = torch.autograd.grad(y.full_tensor().sin().sum(), given)
    assert_close([one.full_tensor() for one in got], torch.autograd.grad(wanted.sin().sum(), plain))


OF_FLOATS = [one for one in TASKS.values() if one.is_one_operator]
PLACEMENTS = [Replicate(), Shard(0), Shard(1), Partial()]
for task, rows in itertools.product(OF_FLOATS, (5, 1)):  # uneven shards, and an empty one
    tensors = [torch.randn(one.shape((rows, 7))) for one in task.signature.arguments]
    for placements in itertools.product(PLACEMENTS, repeat=len(tensors)):
        agree(task.operator, task.reference, tensors, placements)

x, weight, labels = torch.randn(5, 8), torch.randn(8), torch.arange(5)
for placement in PLACEMENTS:
    agree(functional.swiglu, lambda h: F.silu(h[:, :4]) * h[:, 4:], [x], [placement])
    for tensors in ([x], [x, weight]):
        norms = (lambda x, *rest, f=f: f(x, (8,), *rest) for f in (functional.rms_norm, F.rms_norm))
        agree(*norms, tensors, [placement, Replicate()])
    spread_labels = distribute_tensor(labels, mesh, [Shard(0)])
    loss = functools.partial(functional.cross_entropy, labels=spread_labels)
    agree(loss, lambda x: F.cross_entropy(x, labels), [x], [placement])

x = torch.randn(6, 8)
with CommDebugMode() as traffic:
    halves = DTensor.from_local(x, mesh, [Shard(1)])
    assert functional.swiglu(halves, halves).placements == functional.softmax(halves, 0).placements == (Shard(1),)
    assert functional.relu(halves, inplace=True) is halves and halves.to_local().min() == 0
assert traffic.get_total_counts() == 0
with pytest.raises(RuntimeError, match="got a DTensor and a plain tensor"):
    functional.swiglu(torch.ones(6, 16), halves)

compiled = torch.compile(lambda a, b: functional.softmax(functional.swiglu(a, b)), backend="aot_eager", fullgraph=True)
agree(compiled, lambda a, b: (a * a.sigmoid() * b).softmax(-1), [x, x.cos()], [Shard(1), Shard(0)])
print("all agree")
torch.distributed.destroy_process_group()
