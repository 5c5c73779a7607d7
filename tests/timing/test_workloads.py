"""The benchmark's inputs, bytes and verdicts, none of which needs a GPU."""

import dataclasses

import pytest
import torch
import torch.nn.functional as F

from actlab.checking.inference import signature_of
from actlab.tasks import TASKS, Task
from actlab.timing import workloads


@pytest.fixture(autouse=True)
def in_small_slices(monkeypatch):
    monkeypatch.setattr(workloads, "_SLICE", 1 << 12)


def task_for(reference, example=None):
    task = Task("reference", reference)
    return dataclasses.replace(task, signature=signature_of(task, torch.device("cpu"), example))


def verdict(workload, contender):
    with torch.no_grad():
        return workload.compare(workload.bind(contender)(), judge=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("kind", "passes"), [(workloads.Forward, 2), (workloads.Training, 5)])
def test_the_chain(kind, passes, dtype):
    task = TASKS["fused_chain"]
    workload = kind(task, (64, 256), dtype, "cpu")
    assert workload.bytes_moved == 2 * workload.copy()().nbytes == passes * 64 * 256 * dtype.itemsize
    assert 0 < verdict(workload, task.operator).error < 4 * torch.finfo(dtype).eps
    assert verdict(workload, task.reference).agrees
    assert not verdict(workload, lambda x, add_value: task.operator(x, add_value.flip(0))).agrees


@pytest.mark.parametrize(("kind", "passes"), [(workloads.Forward, 3), (workloads.Training, 8)])
def test_a_gate(kind, passes):
    workload = kind(task_for(lambda a, b: F.silu(a) * b), (64, 256), torch.float32, "cpu")
    assert workload.bytes_moved == passes * 64 * 256 * 4
    assert verdict(workload, lambda a, b: a * b * a.sigmoid()).agrees
    assert not verdict(workload, lambda a, b: F.silu(b) * a).agrees


def test_labels_a_tuple_and_small_values():
    def reference(x, labels):
        return F.cross_entropy(x, labels, reduction="none"), x.softmax(-1)

    task = task_for(reference, (torch.ones(3, 5000), torch.tensor([4999, 0, 17])))
    workload = workloads.Forward(task, (4, 8192), torch.float16, "cpu")
    assert workload.inputs[1].tolist() == [4999, 0, 17, 4999]
    assert workload.bytes_moved == 4 * (2 * 8192 * 2 + 8 + 2)
    assert verdict(workload, reference).agrees
    assert not verdict(workload, lambda x, labels: (reference(x, labels)[0], torch.zeros_like(x))).agrees
    assert not verdict(workload, lambda x, labels: reference(x, labels)[0]).agrees
