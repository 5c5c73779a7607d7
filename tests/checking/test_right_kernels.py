"""A gallery of right kernels in unusual styles, none of which the checker may call wrong."""

import functools
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import actlab
from actlab.checking.check import PROBES, check_on
from actlab.notebook import exercise
from actlab.tasks import resolve

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_nvcc")]

QUICK_PROBES = [name for name in PROBES if name not in ("large", "huge", "widest")]


@functools.cache
def kernels():
    return actlab.load(Path(__file__).with_name("right_kernels.cu"))


def launch(name, grid, block, *arguments, shared=0):
    if grid:
        getattr(kernels(), name)[grid, block, shared](*arguments)


def blocks(n, each):
    return -(-n // each)


def dense(x):
    x = x.contiguous()
    return x.clone() if x.data_ptr() % 16 else x


def require(condition, message):
    if not condition:
        raise ValueError(message)


# Launchers. Each takes the kernel's name, and then the reference's arguments.


def elementwise(name, *inputs, each=1, prepare=dense):
    y = inputs[0].new_empty(inputs[0].shape)
    launch(name, blocks(y.numel(), 32 * each), 32, *map(prepare, inputs), y, y.numel())
    return y


def strided(name, x):
    y = x.new_empty(x.shape)
    if x.numel():
        x = x.reshape(-1, x.shape[-1] if x.dim() else 1)
        memory = x.as_strided([1 + sum((n - 1) * step for n, step in zip(x.shape, x.stride(), strict=True))], [1])
        launch(name, blocks(y.numel(), 32), 32, memory, y, y.numel(), x.shape[1], *x.stride())
    return y


def rows(name, *inputs, reduces=False, dtype=None, threads=32, each=1, shared=0, takes=lambda width: True):
    x = inputs[0]
    require(x.dim() and takes(x.shape[-1]), "this width is not supported")
    y, count = x.new_empty(x.shape[:-1] if reduces else x.shape, dtype=dtype), x.shape[:-1].numel()
    launch(name, blocks(count, each), threads, *map(dense, inputs), y, count, x.shape[-1], shared=shared)
    return y


def whole(name, x, dtype=None):
    y, grid = x.new_zeros(()), min(blocks(x.numel(), 32), 10)
    parts, flags = x.new_zeros(32 * grid, dtype=dtype), x.new_zeros(1 + grid, dtype=torch.uint32)
    launch(name, grid, 32, dense(x), y, parts, flags, x.numel())
    return y


def transpose(name, x):
    require(x.dim() == 2, "expected a matrix")
    y = x.new_empty(x.shape[::-1])
    launch(name, blocks(x.shape[0], 8) * blocks(x.shape[1], 8), (8, 8), dense(x), y, *x.shape)
    return y


def product(name, a, b, splits=1):
    require(a.dim() == b.dim() == 2, "expected matrices")
    (m, k), n = a.shape, b.shape[1]
    c = a.new_zeros(m, n)
    launch(name, c.numel() and (blocks(n, 8), blocks(m, 8), splits), (8, 8), dense(a), dense(b), c, m, n, k)
    return c


def convolve(name, x, w):
    y = x.new_empty(len(x), len(w), x.shape[2] + 3 - w.shape[2], x.shape[3] + 3 - w.shape[3])
    launch(name, blocks(y.numel(), 32), 32, dense(x), dense(w), y, y.numel(), *x.shape[1:], len(w), *w.shape[2:])
    return y


def pool(name, x):
    y = x.new_empty(*x.shape[:-2], x.shape[-2] // 2, x.shape[-1] // 2)
    launch(name, blocks(y.numel(), 32), 32, dense(x), y, y.numel(), *x.shape[-2:])
    return y


def count(name, values):
    bins = values.new_zeros(16)
    launch(name, blocks(values.numel(), 128), 32, dense(values), bins.view(torch.uint64), values.numel())
    return bins


def losses(name, x, labels):
    require(x.dim() == 2, "expected a matrix")
    y = x.new_empty(len(x))
    launch(name, len(x), 32, dense(x), dense(labels), y, x.shape[1])
    return y


def segments(name, values, offsets):
    require(values.dim() == offsets.dim() == 1 and len(offsets), "expected vectors")
    y = values.new_empty(len(offsets) - 1)
    launch(name, blocks(len(y), 32), 32, dense(values), dense(offsets), y, len(y))
    return y


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, name, x):
        ctx.save_for_backward(x)
        return elementwise(name, x)

    @staticmethod
    def backward(ctx, grad):
        return None, elementwise("swish_backward", grad, *ctx.saved_tensors)


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, name, x):
        ctx.save_for_backward(y := rows(name, x))
        return y

    @staticmethod
    def backward(ctx, grad):
        return None, rows("softmax_backward", grad, *ctx.saved_tensors)


class Embedding(torch.autograd.Function):
    @staticmethod
    def forward(ctx, name, ids, table):
        require(table.dim() == 2, "expected a matrix")
        ctx.ids, ctx.shape, y = dense(ids), table.shape, table.new_empty(*ids.shape, table.shape[1])
        launch(name, blocks(y.numel(), 32), 32, ctx.ids, dense(table), y, y.numel(), table.shape[1])
        return y

    @staticmethod
    def backward(ctx, grad):
        out, n = grad.new_zeros(ctx.shape), grad.numel()
        launch("embedding_backward", blocks(n, 32), 32, ctx.ids, dense(grad), out, n, ctx.shape[1])
        return None, None, out


def leak(x):
    return F.leaky_relu(x, 0.25)


def row_sum(x):
    return x.sum(-1)


def layer_norm(x):
    return F.layer_norm(x, x.shape[-1:])


def rms_norm(x):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-5)


def random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


using = functools.partial
fours, reduced, thread_rows = using(elementwise, each=4), using(rows, reduces=True), using(rows, each=32)
X, FACTORS = (random(4, 64),), (random(12, 20), random(20, 9))
IDS, OFFSETS = torch.tensor([3, 0, 9, 3, 7, 1]), torch.tensor([0, 3, 3, 10, 24, 40])

KERNELS = {  # name: launcher, reference, example
    "by_reference": (fours, leak, X),
    "by_member": (fours, leak, X),
    "array_as_vector": (fours, leak, X),
    "aligned_struct": (fours, leak, X),
    "peeled_head": (using(fours, prepare=torch.Tensor.contiguous), leak, X),
    "walking_back": (fours, leak, X),
    "with_goto": (using(elementwise, each=6), leak, X),
    "clamped_load": (elementwise, leak, X),
    "polynomial_gelu": (elementwise, F.gelu, X),
    "half_pairs": (fours, lambda x: x * (x * x + 1), (X[0].half(),)),
    "bfloat16_in_words": (using(elementwise, each=8), leak, (X[0].bfloat16(),)),
    "by_strides": (strided, leak, X),
    "swish": (Swish.apply, F.silu, X),
    "eight_lanes": (using(reduced, each=4), row_sum, X),
    "ballot_mask": (reduced, row_sum, X),
    "shuffles_in_branches": (reduced, row_sum, X),
    "unset_broadcast": (rows, lambda x: x - x[..., :1], X),
    "count_by_votes": (using(reduced, dtype=torch.int64), lambda x: (x > 0).sum(-1), X),
    "warp_synchronous": (using(reduced, threads=64), row_sum, X),
    "returns_in_the_loop": (using(reduced, threads=64), row_sum, X),
    "returns_below_the_barrier": (reduced, row_sum, X),
    "returns_a_call": (reduced, row_sum, X),
    "nested_helpers": (rows, layer_norm, X),
    "returns_from_a_helper": (reduced, row_sum, X),
    "welford": (rows, layer_norm, X),
    "online_softmax": (Softmax.apply, lambda x: x.softmax(-1), X),
    "softmax_by_logsumexp": (Softmax.apply, lambda x: x.softmax(-1), X),
    "sequential_norm": (thread_rows, rms_norm, X),
    "sequential_softmax": (thread_rows, lambda x: x.softmax(-1), X),
    "kahan": (using(reduced, each=32), row_sum, X),
    "sequential_scan": (thread_rows, lambda x: x.cumsum(-1), X),
    "double_buffered_scan": (rows, lambda x: x.cumsum(-1), X),
    "bitonic": (using(rows, threads=64, shared=256, takes=lambda width: width <= 64), lambda x: x.sort().values, X),
    "packed_argmax": (using(reduced, dtype=torch.int64), lambda x: x.argmax(-1), (X[0].round(),)),
    "producer_and_consumer": (using(rows, threads=64), leak, X),
    "ring_buffer": (using(rows, threads=64), leak, X),
    "shared_lock": (using(reduced, threads=8), row_sum, X),
    "one_width": (using(rows, takes=lambda width: width == 128), rms_norm, (random(4, 128),)),
    "whole_vectors": (using(reduced, takes=lambda width: width % 4 == 0), row_sum, X),
    "atomic_sum": (whole, torch.sum, X),
    "atomic_squares": (whole, lambda x: x.square().sum(), X),
    "cas_maximum": (whole, lambda x: x.abs().max(), X),
    "spin_lock": (whole, torch.sum, X),
    "last_block": (whole, torch.sum, X),
    "two_levels": (whole, torch.sum, X),
    "all_fence": (whole, torch.sum, X),
    "chained_blocks": (whole, torch.sum, X),
    "flag_in_the_word": (using(whole, dtype=torch.uint64), torch.sum, X),
    "padded_transpose": (transpose, lambda x: x.t().contiguous(), X),
    "prefetching_product": (product, torch.mm, FACTORS),
    "split_k": (using(product, splits=3), torch.mm, FACTORS),
    "halo_stencil": (rows, lambda x: F.pad(x, (1, 1)).diff(2), X),
    "convolution": (convolve, lambda x, w: F.conv2d(x, w, padding=1), (random(2, 3, 6, 7), random(4, 3, 3, 3))),
    "max_pool": (pool, lambda x: F.max_pool2d(x, 2), (random(2, 3, 6, 8),)),
    "histogram": (count, lambda values: (values.flatten() & 15).bincount(minlength=16), (IDS,)),
    "embedding": (Embedding.apply, lambda ids, table: F.embedding(ids, table), (IDS, random(10, 16))),
    "cross_entropy": (
        losses,
        lambda x, labels: F.cross_entropy(x, labels, reduction="none"),
        (random(4, 10), torch.tensor([9, -100, 0, 4])),
    ),
    "segment_sums": (
        segments,
        lambda x, offsets: torch.segment_reduce(x, "sum", offsets=offsets),
        (random(40), OFFSETS),
    ),
}

FLOAT8 = torch.float8_e4m3fn
FUNCTIONS = {  # name: function, example
    "integers": (lambda a, b: a * b + (a >> 1), (IDS, IDS.flip(0))),
    "bytes": (lambda a: a // 3 + 200, (IDS.byte(),)),
    "integer_division": (lambda a, b: a % b, (IDS.int(), IDS.int() + 1)),
    "masks": (lambda a, b: a ^ ~b, (X[0] > 0, X[0] > 1)),
    "masked_softmax": (lambda x, mask: x.masked_fill(mask, -torch.inf).softmax(-1), (*X, X[0] > 1)),
    "masked_select": (lambda x, mask: x[mask], (*X, X[0] > 0)),
    "float8_result": (lambda x: x.clamp(-448, 448).to(FLOAT8), X),
    "float8_input": (lambda x, scale: x.float() * scale, (X[0].to(FLOAT8), torch.tensor(0.5))),
    "batched_product": (torch.bmm, (random(2, 5, 7), random(2, 7, 3))),
    "grouped_convolution": (
        lambda x, w, bias: F.conv2d(x, w, bias, stride=2, groups=2),
        (random(2, 4, 7, 7), random(6, 2, 3, 3), random(6)),
    ),
    "attention": (
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        (random(1, 2, 5, 8), random(1, 2, 6, 8), random(1, 2, 6, 4)),
    ),
    "numbers": (lambda x, by, power, flip: (-x if flip else x) ** power * by, (*X, 0.5, 3, True)),
    "scalars": (torch.atan2, (torch.tensor(1.0), torch.tensor(2.0))),
    "tuples": (lambda x: (*x.max(-1), x.mean(), x > 0), X),
    "gather": (lambda x, index: x.gather(1, index), (*X, IDS.repeat(4, 1))),
    "complex": (lambda x: torch.fft.rfft(x), X),
}


def candidate(name):
    return functools.partial(KERNELS[name][0], name)


@pytest.mark.parametrize("name", KERNELS)
def test_a_right_kernel_is_right(name):
    _, reference, example = KERNELS[name]
    report = check_on(torch.device("cpu"), candidate(name), resolve(reference), QUICK_PROBES, example)
    assert report.ok, report


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_agrees_with_itself(name):
    function, example = FUNCTIONS[name]
    report = check_on(torch.device("cpu"), function, resolve(function), QUICK_PROBES, example)
    assert report.ok and not report.findings, report


def test_a_gradient_that_cancels_may_keep_a_rounding():
    def softmax(x):
        x = x.contiguous()
        top = x.amax(-1, keepdim=True)
        return (x - (top + (x - top).exp().sum(-1, keepdim=True).log())).exp()

    report = check_on(torch.device("cpu"), softmax, resolve(lambda x: x.softmax(-1)), ["values", "gradient"], X)
    assert report.ok, report


@pytest.mark.parametrize("name", ["array_as_vector", "aligned_struct"])
def test_a_style_of_vectors_counts_as_vectors(name):
    result = exercise(candidate(name), leak, method="vectors")
    assert result.solved, result
