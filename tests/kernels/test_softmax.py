"""Softmax, and the loop for rows that it is written on."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import actlab
from actlab.emulator.session import Session
from actlab.functional import softmax
from actlab.notebook.magic import build_cell
from support import DTYPES, VIEWS, each_dtype, require_gpu_memory, write_files_of


def assert_trains_like_pytorch(x, dim=-1, grad_y=None):
    x, grad_y = x.detach().requires_grad_(), torch.randn_like(x) if grad_y is None else grad_y
    y = softmax(x, dim)
    limits, exact = torch.finfo(x.dtype), torch.softmax(x.double(), dim)
    relative = max(limits.eps, 1e-13 if x.dtype == torch.float64 else 1e-5)
    smallest = max(1e-37, limits.eps * limits.tiny)
    torch.testing.assert_close(y.double(), exact, rtol=relative, atol=smallest, equal_nan=True)
    assert y.is_contiguous() and y.dtype == x.dtype
    # From the rounded result, as PyTorch's is. The difference may cancel, while the rounding of its terms does not.
    (got,), kept, incoming = torch.autograd.grad(y, x, grad_y), y.detach().double(), grad_y.double()
    wanted = kept * (incoming - (incoming * kept).sum(dim, keepdim=True))
    terms = kept * (incoming.abs() + (incoming * kept).abs().sum(dim, keepdim=True))
    assert (((got - wanted).abs() <= relative * terms + smallest) | (got.isnan() & wanted.isnan())).all()


def widths(device):
    """Around each change of plan: part of a warp, a warp, a block, more than fits, and on a GPU each cluster."""
    narrow = [1, 2, 3, 7, 8, 15, 16, 17, 31, 65, 96, 160, 255, 256, 511, 1025, 1700, 6001, 26003]
    return narrow if device.type == "cpu" else [*narrow, 50257, 65536, 131072, 262144, 393216, 393217, 2_000_003]


@each_dtype
def test_every_width_stays_in_bounds(dtype, device):
    for width in widths(device):
        with Session():
            assert_trains_like_pytorch((3 * torch.randn(9 if width < 2000 else 3, width, device=device)).to(dtype))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_every_view_and_dim_is_read_where_it_lies(dtype, device):
    for view in VIEWS.values():
        x = view(torch.randn(37, 53, device=device).to(dtype))
        for dim in range(x.dim()):
            with Session() as session:
                assert_trains_like_pytorch(x, dim, x.new_ones(()).expand(x.shape) if dim else None)
            assert not [one.name for call in session.calls for one in call.regions if "copy" in one.name]


@given(data=st.data(), shape=st.lists(st.sampled_from([0, 1, 2, 5, 16, 33]), max_size=3), dtype=st.sampled_from(DTYPES))
def test_any_shape_order_dim_and_dtype(device, data, shape, dtype):
    x = torch.randn(shape, device=device).to(dtype).permute(data.draw(st.permutations(range(len(shape)))))
    rank = max(1, len(shape))
    assert_trains_like_pytorch(x, data.draw(st.integers(-rank, rank - 1)))


@each_dtype
@pytest.mark.parametrize("dim", [0, 1])
def test_masks_nan_and_offsets_give_what_pytorch_gives(dtype, dim, device):
    for width in [5, 1700, *widths(device)[-1 if device.type == "cpu" else -4 :]][: 2 if dim == 0 else None]:
        x, limits = torch.randn(10, width, device=device).to(dtype), torch.finfo(dtype)
        x[0, :-1] = x[1, 1:] = x[2] = x[3, ::2] = -math.inf
        x[4, -2], x[5, 1] = math.nan, math.inf
        x[6] += 1e4
        x[7], x[8], x[9, 0], x[9, -1] = limits.min, limits.max, limits.min, limits.max
        assert_trains_like_pytorch(x if dim else x.T.contiguous(), dim)


def test_a_row_that_fits_is_read_once_and_a_wider_one_at_most_twice():
    for width, reads in ((1025, {1}), (20000, {1, 2})):
        trace = actlab.trace(softmax, torch.randn(2, width))
        counts = {name: torch.zeros(2 * width) for name in trace.tensors}
        for one in trace.accesses:
            counts[one.tensor][one.element : one.element + one.count] += 1
        assert (set(counts["x"].tolist()), set(counts["the output"].tolist())) == (reads, {1})


def test_only_the_result_is_saved(device):
    x, saved = torch.randn(4, 9, device=device, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda one: saved.append(one.data_ptr()) or one, lambda one: one):
        assert [actlab.nn.Softmax(0)(x).data_ptr()] == saved
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        softmax(x).mul_(2).sum().backward()


def test_a_dim_that_does_not_exist_is_named(device):
    with pytest.raises(IndexError, match=r"dim from -2 to 1 for the shape \(2, 3\), got 2"):
        softmax(torch.ones(2, 3, device=device), 2)
    with pytest.raises(IndexError, match="out of range"):
        softmax(torch.ones(2, 3, device="meta"), -3)


def test_vmap_and_autocast_are_as_in_pytorch(device):
    x = torch.randn(3, 4, 5, device=device)
    torch.testing.assert_close(torch.vmap(actlab.nn.Softmax(0))(x), torch.softmax(x, 1))
    with torch.autocast(device.type, torch.bfloat16):
        torch.testing.assert_close(softmax(x.bfloat16()), torch.softmax(x.bfloat16(), -1))


@pytest.mark.slow
def test_a_grid_over_four_billion_elements_is_not_taken_for_a_race():
    report = actlab.check(actlab.load("softmax").softmax_naive, "softmax")
    assert {one.kind for one in report.findings} <= {"no-gradient", "dtype"}, report


@pytest.fixture
def rms_norm_file(tmp_path):
    write_files_of("docs/helpers.md", tmp_path)
    return tmp_path / "rms_norm.cu"


def test_a_learners_formula_for_rows_takes_a_row_of_weights(rms_norm_file, device):
    rms_norm = actlab.load(rms_norm_file).rms_norm
    for width in widths(device):
        x, weight = torch.randn(3, width, device=device), torch.randn(width, device=device)
        torch.testing.assert_close(rms_norm(x, weight, 0.1), F.rms_norm(x, (width,), weight, 0.1))


def test_a_forgotten_header_is_named(rms_norm_file, without_nvcc):
    with pytest.raises(RuntimeError, match='add the line #include "rows.cuh"'):
        build_cell(rms_norm_file.read_text().replace('#include "rows.cuh"', ""))


@pytest.mark.gpu
def test_one_row_may_be_longer_than_32_bits_count():
    require_gpu_memory(20)
    x = torch.full(((1 << 32) + 5,), -math.inf, dtype=torch.bfloat16, device="cuda")
    x[7] = x[-9] = x[-1] = x[1 << 31] = 0
    y = softmax(x)
    assert y[[7, -9, -1, 1 << 31]].tolist() == [0.25] * 4 and not y[8 : 1 << 20].any() and not y[-99:-9].any()
