"""One rank of a DistributedDataParallel step, compared with one plain model on both ranks' data."""

import torch
import torch.distributed

import actlab
from actlab.tasks import ChainModel

torch.distributed.init_process_group("gloo")
torch.manual_seed(0)
plain, ours = ChainModel(12, 16, (16,)), actlab.nn.FusedChain(12, 16, (16,))
ours.load_state_dict(plain.state_dict())
batches = torch.randn(2, 5, 12)
shared = torch.nn.parallel.DistributedDataParallel(ours)
shared(batches[torch.distributed.get_rank()]).mean().backward()
plain(batches).mean().backward()
torch.testing.assert_close([one.grad for one in ours.parameters()], [one.grad for one in plain.parameters()])
print("gradients agree")
torch.distributed.destroy_process_group()
