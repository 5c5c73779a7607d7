"""The tuned operators against float64, on every input of a dtype."""

import pytest
import torch

from support import each_task, rows_of


def tuned_and_exact(task, x):
    zeros = [x.new_zeros(1) for _ in rows_of(task)]
    return task.operator(x, *zeros).double(), task.reference(x.double(), *(zero.double() for zero in zeros))


def assert_float32_accuracy(task, bits):
    x = bits.int().view(torch.float32)
    got, exact = tuned_and_exact(task, x)
    error = (got - exact).abs()
    graded = (exact.abs() > 1e-30) & (exact.abs() < 1e38)
    assert bool(((error <= 1e-5 * exact.abs()) | ~graded).all())
    within_defaults = (error <= 1e-5 + 1.3e-6 * exact.abs()) | (got == exact.float())
    assert bool((within_defaults | exact.isnan()).all())
    assert bool((got.isnan() | ~x.isnan()).all())


@each_task
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_every_16_bit_input_is_within_one_ulp(task, dtype, device):
    x = torch.arange(-(1 << 15), 1 << 15, device=device).short().view(dtype)
    got, exact = tuned_and_exact(task, x)
    limits = torch.finfo(dtype)
    ulp = limits.eps * 2 ** exact.abs().clamp(min=limits.tiny).log2().floor()
    right = ((got - exact).abs() <= ulp) | (got == exact.to(dtype))
    assert right[exact.abs() > 1e-30].all()
    assert (got[exact.abs() <= 1e-30].abs() < 1.01e-30).all()
    assert got[x.isnan()].isnan().all()


@each_task
def test_a_million_float32_inputs(task, device):
    assert_float32_accuracy(task, torch.arange(-(1 << 31), 1 << 31, 4099, device=device))


@pytest.mark.gpu
@each_task
def test_every_float32_input(task):
    for start in range(-(1 << 31), 1 << 31, 1 << 25):
        assert_float32_accuracy(task, torch.arange(start, start + (1 << 25), device="cuda"))


@each_task
def test_float64_has_the_library_functions_accuracy(task, device):
    got, exact = tuned_and_exact(task, torch.linspace(-30, 30, 10001, dtype=torch.float64, device=device))
    torch.testing.assert_close(got, exact, rtol=1e-13, atol=0)
