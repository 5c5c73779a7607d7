"""A gallery of kernels with one bug each. What the checker says of them must be true."""

import re
from functools import cache, partial
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import actlab
from actlab.checking.report import FRAGILE, WRONG

pytestmark = pytest.mark.slow


@cache
def kernels():
    return actlab.load(Path(__file__).with_name("wrong_kernels.cu"))


# Launchers. Each takes the kernel and then the reference's arguments.


def blocks_for(n, each=256):
    return -(-n // each)


def dense(*tensors):
    return [tensor.contiguous() for tensor in tensors]


def flat(kernel, *inputs, blocks=blocks_for, prepare=dense, more=()):
    y = inputs[0].new_empty(inputs[0].shape)
    if y.numel():
        kernel[blocks(y.numel()), 256](*prepare(*inputs), y, y.numel(), *more)
    return y


def aligned(kernel, x):
    return flat(kernel, x.clone())


def rows(kernel, x, *others, threads=(64,), reduces=False, new=torch.Tensor.new_empty):
    y = new(x, x.shape[:-1] if reduces else x.shape)
    if y.numel():
        kernel[x.shape[:-1].numel(), *threads](*dense(x, *others), y, x.shape[-1] if x.dim() else 1)
    return y


reduced = partial(rows, reduces=True)


def whole(kernel, x):
    blocks, y = max(1, min(blocks_for(x.numel(), 64), 8)), x.new_empty(())
    kernel[blocks, 64](x.contiguous(), x.new_zeros(blocks), x.new_zeros(1, dtype=torch.int32), y, x.numel())
    return y


def tiled(kernel, *inputs):
    """A product of two matrices, or the transpose of one."""
    if inputs[0].dim() != 2:
        raise ValueError("expected a matrix")
    m, n = len(inputs[0]), inputs[-1].shape[1]
    y, inner = (inputs[0].new_empty(m, n), [len(inputs[1])]) if inputs[1:] else (inputs[0].new_empty(n, m), [])
    if y.numel():
        kernel[(blocks_for(n, 16), blocks_for(m, 16)), (16, 16)](*dense(*inputs), y, m, n, *inner)
    return y


def binned(kernel, values):
    counts = values.new_zeros(16)
    kernel[max(1, blocks_for(values.numel())), 256](values.contiguous(), counts, values.numel())
    return counts


def looked_up(kernel, table, indices):
    y = table.new_empty(*indices.shape, table.shape[1])
    if y.numel():
        kernel[indices.numel(), 64](*dense(table, indices), y, table.shape[1])
    return y


def memory_of(tensor):
    """What a pointer to its first element reaches, as data_ptr() would give."""
    return tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.itemsize - tensor.storage_offset()], [1])


def strided(kernel, x):
    x = x if x.dim() > 1 and x.stride(-1) == 1 else x.contiguous()
    y, width = x.new_empty(x.shape), x.shape[-1] if x.dim() else 1
    if y.numel():
        kernel[y.numel() // width, 64](memory_of(x), y, width, width if x.is_contiguous() else x.stride(-2))
    return y


def by_size(kernel, x):
    if x.itemsize > 4:
        raise TypeError("expected 16 or 32 bits")
    return flat(kernel, x, more=[x.itemsize])


def backward_of(forward, prepare=torch.Tensor.contiguous):
    """PyTorch computes the result, and the kernel its gradient."""

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(context, kernel, x):
            if x.dtype != torch.float32:
                raise TypeError("expected float32")
            context.kernel, x = kernel, x.contiguous()
            context.save_for_backward(x)
            return forward(x)

        @staticmethod
        def backward(context, grad):
            return None, flat(context.kernel, grad, *context.saved_tensors, prepare=lambda g, x: [prepare(g), x])

    return Function.apply


def unless_expanded(grad):
    return memory_of(grad) if 0 in grad.stride() else grad.contiguous()


def unless_transposed(tensor):
    return memory_of(tensor) if tensor.dim() > 1 and tensor.mT.is_contiguous() else tensor.contiguous()


transposed_gradient = backward_of(torch.sin, unless_transposed)
expanded_gradient = backward_of(torch.sin, unless_expanded)
rounded_down = partial(flat, blocks=lambda n: max(n // 256, 1))
capped = partial(flat, blocks=lambda n: min(blocks_for(n), 1024))
in_memory_order = partial(flat, prepare=lambda x: [unless_transposed(x)])


# References, with their examples.


def randn(*shapes, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    return tuple(torch.randn(shape, generator=generator).to(dtype) for shape in shapes)


def rms(x, weight=1):
    return F.rms_norm(x, x.shape[-1:], eps=1e-6) * weight


def convolve(x, taps):
    return F.conv1d(x.reshape(-1, 1, x.shape[-1]), taps.view(1, 1, 3), padding=1).view(x.shape)


LABELS = torch.arange(300) * 7 % 16
TWICE = lambda x: 2 * x, None
SWIGLU = lambda gate, up: F.silu(gate) * up, None
SOFTMAX = lambda x: x.softmax(-1), None
SUM = lambda x: x.sum(-1), None
CENTRED = lambda x: x - x.mean(-1, keepdim=True), None
NORM = lambda x: F.layer_norm(x, x.shape[-1:]), None
RMS = rms, randn((4, 64), 64)
PRODUCT = torch.mm, randn((32, 32), (32, 32))
TRANSPOSE = lambda x: x.mT.contiguous(), randn((16, 16))
HISTOGRAM = lambda values: torch.bincount(values.flatten(), minlength=16), (LABELS,)
EMBEDDING = lambda table, indices: F.embedding(indices, table), (*randn((16, 32)), LABELS[:12])
LOSS = lambda logits, labels: F.cross_entropy(logits, labels, reduction="none"), (*randn((8, 16)), LABELS[:8])
CONVOLUTION = convolve, randn((4, 40), 3)
HALVES = randn((4, 64), dtype=torch.float16)

# The kernel: its launcher, the reference or (reference, example), the finding's level and kind, and the words that
# point at the bug, or None where the checker only gives facts. Kinds and words are regular expressions.
CASES = {
    "gelu_constant": (flat, lambda x: F.gelu(x, approximate="tanh"), WRONG, "values", None),
    "gelu_other_form": (flat, F.gelu, WRONG, "values", "pass with tolerance=1e-2"),
    "sigmoid_sign": (flat, torch.sigmoid, WRONG, "values", "gives for -x"),
    "leaky_slope": (flat, F.leaky_relu, WRONG, "values", "times 10"),
    "hardsigmoid_integer": (flat, F.hardsigmoid, WRONG, "values", "stays the same when x changes"),
    "selu_scale": (flat, F.selu, WRONG, "values", "it is x, unchanged"),
    "relu6_unlimited": (flat, F.relu6, WRONG, "values", "it is x, unchanged"),
    "round_ties": (flat, torch.round, FRAGILE, "kink", "jumps exactly there"),
    "swiglu_swapped": (flat, SWIGLU, WRONG, "values", "gate and up swapped"),
    "swiglu_ignored": (flat, SWIGLU, WRONG, "values", "stays the same when up changes"),
    "softplus_overflow": (flat, F.softplus, FRAGILE, "extreme", "overflows"),
    "tanh_overflow": (flat, torch.tanh, FRAGILE, "extreme", "overflows"),
    "elu_cancels": (flat, F.elu, FRAGILE, "near-zero", "lost to rounding"),
    "relu_drops_nan": (flat, F.relu, FRAGILE, "non-finite", "is 0, wanted nan"),
    "no_guard": (flat, TWICE, WRONG, "out-of-bounds", "multiples of 256"),
    "guard_inclusive": (flat, TWICE, WRONG, "out-of-bounds", "i <= n"),
    "grid_rounded_down": (rounded_down, TWICE, WRONG, "unwritten", "multiples of 256"),
    "grid_capped": (capped, TWICE, WRONG, "large-size", "1,024 blocks for both"),
    "block_forgotten": (flat, TWICE, WRONG, "unwritten", "takes one block"),
    "grid_for_block": (flat, TWICE, WRONG, "unwritten", None),
    "reads_first_block": (flat, TWICE, WRONG, "values", "takes one block"),
    "narrow_index": (flat, TWICE, FRAGILE, "32-bit-index", "index wrapped"),
    "adds_to_output": (flat, TWICE, WRONG, "unwritten", "start as zeros"),
    "relu_no_else": (flat, F.relu, WRONG, "unwritten", "never written, wanted 0"),
    "overwrites_input": (flat, TWICE, WRONG, "input-changed", "changed x"),
    "bias_by_row": (rows, (torch.add, randn((4, 64), 64)), WRONG, "values", None),
    "float4_no_tail": (aligned, TWICE, WRONG, "unwritten", "multiples of 4"),
    "float4_component": (aligned, TWICE, WRONG, "values", "the element before it"),
    "float4_unaligned": (flat, TWICE, WRONG, "offset-view", "not a multiple of 16"),
    "softmax_no_max": (rows, SOFTMAX, FRAGILE, "extreme", "overflows"),
    "softmax_own_sum": (rows, SOFTMAX, WRONG, "values", None),
    "softmax_online": (rows, SOFTMAX, WRONG, "size", "row of 64, and not on 65"),
    "log_softmax_underflow": (rows, lambda x: x.log_softmax(-1), FRAGILE, "extreme", "underflows"),
    "max_from_zero": (reduced, lambda x: x.amax(-1), WRONG, "values", "every value here is negative"),
    "sum_one_a_thread": (reduced, SUM, WRONG, "size", "1 block of 64 threads"),
    "mean_by_block": (reduced, lambda x: x.mean(-1), WRONG, "values", None),
    "sum_uninitialised": (reduced, SUM, WRONG, "values", "sum may be used before it is given a value"),
    "local_overrun": (rows, CENTRED, WRONG, "out-of-bounds", "past the end of a local array"),
    "shared_overrun": (rows, CENTRED, WRONG, "out-of-bounds", "1024 .* of __shared__ kept"),
    "rms_no_epsilon": (rows, RMS, FRAGILE, "near-zero", "the same at both scales"),
    "rms_epsilon_outside": (rows, RMS, FRAGILE, "near-zero", "once they are scaled"),
    "rms_no_weight": (rows, RMS, WRONG, "values", "stays the same when weight changes"),
    "norm_unbiased": (rows, NORM, WRONG, "values", None),
    "norm_cancels": (rows, NORM, FRAGILE, "extreme", "lost to rounding"),
    "not_shared": (reduced, SUM, WRONG, "values", "not __shared__"),
    "no_barrier": (reduced, SUM, WRONG, "race", "No __syncthreads"),
    "barrier_in_if": (reduced, SUM, WRONG, "deadlock", "skipped a __syncthreads"),
    "lockstep_warp": (reduced, SUM, WRONG, "race", "No __sync"),
    "tree_stops_early": (reduced, SUM, WRONG, "values", None),
    "shared_not_zeroed": (reduced, SUM, WRONG, "unwritten", "shared memory that no thread has written"),
    "shared_too_small": (partial(reduced, threads=(64, 64)), SUM, WRONG, "out-of-bounds", "in bytes"),
    "one_warp_only": (reduced, SUM, WRONG, "size", "A warp has 32"),
    "short_mask": (reduced, SUM, WRONG, "undefined", "not in its mask"),
    "shuffle_after_return": (partial(reduced, threads=(32,)), SUM, WRONG, "unwritten", "lane that has returned"),
    "shuffle_no_broadcast": (partial(rows, threads=(32,)), CENTRED, WRONG, "values", None),
    "no_atomic": (partial(reduced, new=torch.Tensor.new_zeros), SUM, WRONG, "race", "atomicAdd"),
    "atomic_into_empty": (reduced, SUM, WRONG, "unwritten", "start as zeros"),
    "no_fence": (whole, torch.sum, WRONG, "race", "only after a __threadfence"),
    "barrier_for_grid": (whole, torch.sum, WRONG, "race", "Nothing orders one block"),
    "product_last_tile": (tiled, PRODUCT, WRONG, "size", "multiples of 16"),
    "product_one_barrier": (tiled, PRODUCT, WRONG, "race", "__syncthreads"),
    "product_m_for_n": (tiled, PRODUCT, WRONG, "race", "wrote element .* of c, which .* wrote"),
    "product_b_transposed": (tiled, PRODUCT, WRONG, "values", "x2 is read column by column"),
    "transpose_in_tiles": (tiled, TRANSPOSE, WRONG, "unwritten", "takes one block"),
    "histogram_no_atomic": (binned, HISTOGRAM, WRONG, "race", "atomicAdd"),
    "histogram_last_bin": (binned, HISTOGRAM, WRONG, "values", r"y\[15\] is 0.* 1 of 16"),
    "embedding_int32": (looked_up, EMBEDDING, WRONG, "values", None),
    "loss_first_row": (reduced, LOSS, WRONG, "values", "right on 1 row"),
    "convolution_flipped": (rows, CONVOLUTION, WRONG, "values", "taps is reversed"),
    "convolution_clamped": (rows, CONVOLUTION, WRONG, "values", None),
    "silu_backward_term": (backward_of(F.silu), F.silu, WRONG, "gradient", None),
    "tanh_backward_no_chain": (backward_of(torch.tanh), torch.tanh, WRONG, "gradient", "the same when grad_y changes"),
    "sigmoid_backward_input": (backward_of(torch.sigmoid), torch.sigmoid, WRONG, "gradient", None),
    "relu_backward_at_zero": (backward_of(F.relu), F.relu, FRAGILE, "kink", "exactly at 0"),
    "abs_backward_at_zero": (backward_of(torch.abs), torch.abs, FRAGILE, "kink", "exactly at 0"),
    "sin_backward_dense-transposed": (transposed_gradient, torch.sin, WRONG, "gradient-view", "contiguous copy"),
    "sin_backward_dense-expanded": (expanded_gradient, torch.sin, WRONG, "gradient-view", "expanded"),
    "memory_order": (in_memory_order, TWICE, WRONG, "view", "contiguous copy"),
    "one_row_stride": (strided, TWICE, WRONG, "view", "contiguous copy"),
    "bfloat16_as_half": (by_size, torch.tanh, WRONG, "dtype", None),
    "sum_in_half": (partial(reduced, threads=(1,)), (SUM[0], HALVES), WRONG, "size|accumulation", None),
    "square_in_half": (rows, (rms, HALVES), FRAGILE, "extreme", "overflows"),
    "through_half": (flat, torch.sigmoid, WRONG, "values", "pass with tolerance=1e-2"),
}

# Where no words are asked for, the cause is empty or one of these, which are true of the input that is shown.
FACTS = {
    "grid_for_block": "right on 258 elements, and not on 259",
    "softmax_own_sum": "stays the same when x changes",
    "mean_by_block": "times 4",
    "norm_unbiased": r"times 0\.998",
    "bfloat16_as_half": "right in float32",
}

# What would send the reader the wrong way.
MISLEADING = {
    "round_ties": "in one dimension",  # the shape has no part in it
    "product_one_barrier": "atomic",  # each element has one writer
    "product_m_for_n": "__syncthreads",  # two threads store to one element of the result, which no barrier mends
}


def report_on(name):
    launcher, problem = CASES[name][:2]
    reference, example = (problem, None) if callable(problem) else problem
    kernel = getattr(kernels(), name.partition("-")[0])
    return actlab.check(lambda *args: launcher(kernel, *args), reference, example=example)


@pytest.mark.parametrize("name", CASES)
def test_what_is_said_of_a_wrong_kernel_is_true(name, without_nvcc):
    level, kind, words = CASES[name][2:]
    report = report_on(name)
    assert report.verdict == (WRONG if level == WRONG else "right"), str(report)
    finding = next((one for one in report.findings if one.level == level and re.fullmatch(kind, one.kind)), None)
    assert finding, str(report)
    text = f"{finding.message}\n{finding.cause}"
    if words:
        assert re.search(words, text), str(report)
    elif finding.cause:
        assert name in FACTS and re.search(FACTS[name], finding.cause), str(report)
    assert name not in MISLEADING or MISLEADING[name] not in text, str(report)
