"""Each operator that docs/your_kernel.md lets a learner register beside their own."""

import pytest
import torch

from actlab.notebook.magic import build_cell

# Each backward multiplies by a number of its own, so that a gradient tells which one ran, and on what.
SOURCE = """
#define EACH const int64_t i = thread_index(); if (i < n)
#define LAUNCH(kernel, x) kernel<<<1, 64, 0, current_stream(x)>>>
#define F32 elements<float>
#define BYTES elements<uint8_t>

__global__ void times_kernel(const float* a, const float* b, float* y, float by, int64_t n) {
  EACH y[i] = by * a[i] * (b ? b[i] : 1);
}
Tensor times(float by, const Tensor& a, const Tensor* b = nullptr) {
  const Tensor other = b ? actlab::laid_out_like(*b, a) : a, y = output_like(a);
  LAUNCH(times_kernel, a)(F32(a), b ? F32(other) : nullptr, F32(y), by, a.numel());
  return y;
}
Tensor twice(Tensor x) { return times(2, x); }

Tensor plain(Tensor x) { return twice(x); }
Tensor plain_backward(Tensor grad_y, Tensor x) {
  REQUIRE(actlab::is_laid_out_like(grad_y, x), "grad_y is not laid out like the result");
  return times(3, grad_y, &x);
}
ACTLAB_OPERATOR(plain, "(Tensor x) -> Tensor")
ACTLAB_OPERATOR(plain_backward, "(Tensor grad_y, Tensor x) -> Tensor")

Tensor any_strides(Tensor x) { return twice(x); }
Tensor any_strides_backward(Tensor grad_y, Tensor x) { return times(3, grad_y); }
Tensor any_strides_backward_strided(Tensor grad_y, Tensor x) { return times(10 + grad_y.stride(0), dense(grad_y)); }
ACTLAB_OPERATOR(any_strides, "(Tensor x) -> Tensor")
ACTLAB_OPERATOR(any_strides_backward, "(Tensor grad_y, Tensor x) -> Tensor")
ACTLAB_OPERATOR(any_strides_backward_strided, "(Tensor grad_y, Tensor x) -> Tensor")

Tensor of_result(Tensor x) { return twice(x); }
Tensor of_result_backward_from_result(Tensor grad_y, Tensor y) { return times(5, y, &grad_y); }
ACTLAB_OPERATOR(of_result, "(Tensor x) -> Tensor")
ACTLAB_OPERATOR(of_result_backward_from_result, "(Tensor grad_y, Tensor y) -> Tensor")

struct Twice { template <class Real> __device__ Real operator()(Real x) const { return 2 * x; } };
Tensor overwrites(Tensor x) { return twice(x); }
Tensor overwrites_in_place(Tensor x) { return actlab::map_in_place(Twice{}, x); }
Tensor overwrites_backward(Tensor grad_y, Tensor x) { return times(3, grad_y, &x); }
ACTLAB_OPERATOR(overwrites, "(Tensor x) -> Tensor")
ACTLAB_OPERATOR(overwrites_in_place, "(Tensor(a!) x) -> Tensor(a!)")
ACTLAB_OPERATOR(overwrites_backward, "(Tensor grad_y, Tensor x) -> Tensor")

__global__ void signs_kernel(const float* x, uint8_t* signs, int64_t n) {
  signs[0] = 0;
  for (int i = 0; i < n; ++i) signs[0] |= (x[i] > 0) << i;
}
__global__ void masked_kernel(const float* grad_y, const uint8_t* signs, float* grad_x, float by, int64_t n) {
  EACH grad_x[i] = signs[0] >> i & 1 ? by * grad_y[i] : 0;
}
Tensor signs_of(const Tensor& x) {
  const Tensor signs = new_vector(x, ScalarType::Byte, 1);
  signs_kernel<<<1, 1, 0, current_stream(x)>>>(F32(x), BYTES(signs), x.numel());
  return signs;
}
Tensor masked(float by, const Tensor& grad_y, const Tensor& signs) {
  const Tensor grad_x = output_like(grad_y);
  LAUNCH(masked_kernel, grad_y)(F32(grad_y), BYTES(signs), F32(grad_x), by, grad_y.numel());
  return grad_x;
}
Tensor bits(Tensor x) { return twice(x); }
std::tuple<Tensor, Tensor> bits_with_signs(Tensor x) { return {twice(x), signs_of(x)}; }
Tensor bits_backward(Tensor grad_y, Tensor signs) { return masked(3, grad_y, signs); }
Tensor bits_backward_strided(Tensor grad_y, Tensor signs) { return masked(7, actlab::contiguous(grad_y), signs); }
Tensor bits_in_place(Tensor x) { return overwrites_in_place(x); }
Tensor bits_in_place_with_signs(Tensor x) { return signs_of(overwrites_in_place(x)); }
ACTLAB_OPERATOR(bits, "(Tensor x) -> Tensor")
ACTLAB_OPERATOR(bits_with_signs, "(Tensor x) -> (Tensor, Tensor)")
ACTLAB_OPERATOR(bits_backward, "(Tensor grad_y, Tensor signs) -> Tensor")
ACTLAB_OPERATOR(bits_backward_strided, "(Tensor grad_y, Tensor signs) -> Tensor")
ACTLAB_OPERATOR(bits_in_place, "(Tensor(a!) x) -> Tensor(a!)")
ACTLAB_OPERATOR(bits_in_place_with_signs, "(Tensor(a!) x) -> Tensor")
"""


@pytest.fixture(scope="module")
def ops():
    return build_cell(SOURCE)


@pytest.fixture
def x(device):
    return torch.tensor([[1.0, -2, 3], [4, -5, -6]], device=device, requires_grad=True)


def gradient(y, x, incoming=None):
    return torch.autograd.grad(y, x, torch.ones_like(y) if incoming is None else incoming)[0]


def test_backward_gets_its_gradient_laid_out_like_the_result(ops, x):
    incoming = torch.arange(6.0, device=x.device).view(3, 2)
    assert torch.equal(gradient(ops["plain"](x.T), x, incoming), 3 * incoming.T * x)


def test_backward_strided_gets_it_as_it_comes(ops, x):
    assert gradient(ops["any_strides"](x).sum(), x).unique().tolist() == [10]
    assert gradient(ops["any_strides"](x), x).unique().tolist() == [13]


def test_backward_from_result_gets_the_result_which_is_what_is_saved(ops, x):
    y = ops["of_result"](x)
    assert [one.data_ptr() for one in y.grad_fn.saved_tensors] == [y.data_ptr()]
    assert torch.equal(gradient(y.sum(), x), 10 * x)


def test_with_signs_saves_a_bit_an_element(ops, x):
    y = ops["bits"](x)
    assert [one.tolist() for one in y.grad_fn.saved_tensors] == [[0b001101]]
    assert torch.equal(gradient(y, x), 3.0 * (x > 0))


def test_beside_signs_a_strided_gradient_comes_in_the_order_of_the_results_memory(ops, x):
    incoming = torch.arange(6.0, device=x.device).view(3, 2)
    assert torch.equal(gradient(ops["bits"](x.T), x, incoming), 7 * incoming.T * (x > 0))


@pytest.mark.parametrize(("name", "slope"), [("overwrites", lambda x: 3 * x), ("bits", lambda x: 3.0 * (x > 0))])
def test_in_place_writes_over_x_and_trains(ops, x, name, slope):
    own = x.clone()
    assert ops[name](own, inplace=True) is own and torch.equal(own, 2 * x)
    assert torch.equal(gradient(own, x), slope(x))
    with_gaps = x.detach().clone()
    ops[name](with_gaps[:, ::2], inplace=True)
    assert with_gaps.tolist() == [[2, -2, 6], [8, -5, -12]]


def test_without_in_place_the_keyword_is_refused(ops, x):
    with pytest.raises(TypeError, match="plain_in_place"):
        ops["plain"](x.detach(), inplace=True)
