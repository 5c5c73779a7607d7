import dataclasses
import json
import resource

import numpy as np
import pytest
import torch

import actlab
from actlab.common.errors import Declined, KernelError
from actlab.compiler import machine_code
from actlab.emulator.session import Session
from actlab.estimating import card_choice
from actlab.estimating.calibration.microbenchmarks import microbenchmarks
from actlab.estimating.sass import run
from actlab.notebook.magic import build_cell
from maintenance.cards import accuracy, measure, trials

pytestmark = pytest.mark.skipif(bool(machine_code.install_command(with_host_code=False)), reason="needs NVIDIA's tools")

N = 1 << 28
X, Y = (torch.empty(N, device="meta") for _ in range(2))
BODIES = {
    "one_each": "if (i < n) y[i] = x[i];",
    "packs": "if (i < n / 4) ((float4*)y)[i] = ((const float4*)x)[i];",
    "looping": "for (; i < n; i += gridDim.x * blockDim.x) y[i] = x[i];",
    "stretches": "for (int64_t k = 8 * i; k < 8 * i + 8; ++k) y[k] = x[k];",
    "in_double": "y[i] = pow(fabs(x[i]) + 0.1, 2.5);",
    "costly_if_large": "float v = x[i]; if (v > 10) for (int k = 0; k < 200; ++k) v = sinf(v); y[i] = v;",
    "if_positive": "if (x[i] > 0) y[i] = x[i];",
    "no_block_index": "y[threadIdx.x] = x[threadIdx.x];",
    "unguarded": "y[i + 1] = x[i];",
    "adds_up": "atomicAdd(y, x[i]);",
    "takes_a_place": "y[int(atomicAdd(y, 1))] = x[i];",
    "prints": 'if (i == 0) printf("hello");',
    "endless": "float v = x[i]; while (v * v >= 0) v = 0.5f * v; y[i] = v;",
}


@pytest.fixture(scope="module")
def kernels():
    head = "(const float* x, float* y, int64_t n) { int64_t i = thread_index();"
    return build_cell(
        "\n".join(f"__global__ void {name}{head} {body} }}" for name, body in BODIES.items())
        + "\n__global__ void gather(const float* x, float* y, const int64_t* at) {"
        + "  y[thread_index()] = x[at[thread_index()]]; }"
    )


@pytest.mark.parametrize(
    ("name", "blocks", "threads", "n", "limit"),
    [
        ("packs", N // 1024, 256, N, "memory"),
        ("stretches", N // 2048, 256, N, "wasted sectors"),
        ("if_positive", N // 256, 256, N, "wasted sectors"),
        ("one_each", N // 256, 256, N, "too few loads in flight"),
        ("looping", 132, 256, N, "too few loads in flight"),
        ("looping", 1, 1, N, "too few loads in flight"),
        ("one_each", N // 32, 32, N, "starting blocks"),
        ("packs", N // 128, 256, N, "starting blocks"),
        ("in_double", N // 256, 256, N, "arithmetic"),
        ("adds_up", N // 256, 256, N, "atomics"),
        ("one_each", 4, 256, 1024, "launch"),
    ],
)
def test_the_limit(kernels, name, blocks, threads, n, limit):
    guess = actlab.estimate(kernels[name][blocks, threads], *(torch.empty(n, device="meta") for _ in "xy"), n)
    assert guess.limit == limit == max(guess.terms, key=guess.terms.get)
    assert guess.name == name and guess.recorded_ms is None and not guess.is_partial


@pytest.mark.parametrize(
    ("threads", "shared", "occupancy"), [(256, 0, 1), (32, 0, 0.5), (768, 0, 0.75), (256, 49152, 0.5)]
)
def test_occupancy(kernels, threads, shared, occupancy):
    guess = actlab.estimate(kernels["one_each"][N // threads, threads, shared], X, Y, N)
    assert guess.occupancy == occupancy and 4 <= guess.registers <= 32


@pytest.mark.parametrize(
    ("name", "blocks", "part"),
    [("one_each", 1024, "under 1%"), ("one_each", N // 1024, "25%"), ("no_block_index", N // 256, "under 1%")],
)
def test_a_launch_that_leaves_most_of_its_tensors_alone_is_told_so(kernels, name, blocks, part):
    guess = actlab.estimate(kernels[name][blocks, 256], X, Y, N)
    assert guess.is_partial and f"It touches {part} of its tensors" in str(guess)


@pytest.mark.parametrize(("grid", "busy"), [(N, N // 256), (N // 100, N // 256), ((1 << 20, 500), None)])
def test_a_grid_far_too_large_still_covers_its_tensors(kernels, grid, busy):
    source = """__global__ void k(const float* x, float* y) {
  const int64_t row = blockIdx.y, column = thread_index();
  if (row < 64 && column < 1 << 22) y[row << 22 | column] = x[row << 22 | column];
}"""
    launch, arguments = (kernels["one_each"], (X, Y, N)) if busy else (build_cell(source)["k"], (X, Y))
    guess = actlab.estimate(launch[grid, 256], *arguments)
    assert guess.covered > 0.99 and guess.terms["memory"] == pytest.approx(guess.copy_ms, rel=0.02)


@pytest.mark.parametrize("thread", [0, N - 1])
def test_a_long_job_of_the_first_or_the_last_thread_is_seen(thread):
    source = """__global__ void k(const float* x, float* y, int64_t who) {
  float sum = x[thread_index()];
  if (thread_index() == who) for (int k = 0; k < 1 << 24; ++k) sum += x[k];
  y[thread_index()] = sum;
}"""
    guess = actlab.estimate(build_cell(source)["k"][N // 256, 256], X, Y, thread)
    assert guess.ms > 20 * guess.copy_ms and "emulator" not in guess.advice


def test_what_pytorch_fuses_on_a_gpu_is_one_kernel(kernels):
    def normed(x):
        y = torch.empty_like(x)
        kernels["packs"][N // 1024, 256](x, y, N)
        return torch.nn.functional.dropout(torch.nn.functional.rms_norm(y.view(-1, 1024), [1024]), 0.1)

    _, norm, dropout = actlab.estimate(normed, X).parts
    assert "rms_norm" in norm.name and "dropout" in dropout.name


def test_launches_and_pytorchs_operators_add_up(kernels):
    def twice(x):
        middle, y = torch.empty_like(x), torch.empty(N)
        kernels["packs"][N // 1024, 256](x, middle, N)
        kernels["packs"][N // 1024, 256](middle.sigmoid(), y, N)
        return y

    once, guess = actlab.estimate(kernels["packs"][N // 1024, 256], X, Y, N), actlab.estimate(twice, X)
    assert [part.name[:9] for part in guess.parts] == ["packs<<<2", "PyTorch's", "packs<<<2"]
    assert guess.ms == pytest.approx(3 * once.ms, rel=0.02) and guess.copy_ms == pytest.approx(once.copy_ms)
    assert "If they can be fused into one" in guess.advice


def test_no_tensor_is_allocated_or_changed(kernels):
    huge, before = torch.empty(1 << 36, device="meta"), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    guess = actlab.estimate(lambda x: kernels["looping"][1056, 256](x, torch.zeros_like(x), 1 << 36), huge)
    assert guess.ms > 200 and resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 1 << 20  # KB
    x, y = torch.ones(256), torch.zeros(256)
    actlab.estimate(lambda x: kernels["one_each"][1, 256](x.mul_(2), y, 256), x)
    assert x.eq(1).all() and y.eq(0).all() and x._version == y._version == 0


def test_a_real_tensor_lends_its_values(kernels, device):
    n = 1 << 20
    launch = kernels["costly_if_large"][n // 256, 256]
    small, large = (actlab.estimate(launch, torch.full((n,), value, device=device), Y, n) for value in (1.0, 20.0))
    assert small.parts[0].instructions < 30 and large.parts[0].instructions > 2000
    launch = kernels["gather"][16 * n // 256, 256]
    in_order = actlab.estimate(launch, X, Y, torch.arange(16 * n, device=device))
    at_random = actlab.estimate(launch, X, Y, torch.empty(16 * n, dtype=torch.int64, device="meta"))
    assert at_random.limit == "wasted sectors" and at_random.ms > 4 * in_order.ms
    assert not in_order.notes and "random indices" in at_random.notes[0]


@pytest.mark.nvcc
def test_an_operator_is_matched_to_its_own_instance_and_arguments():
    scale = build_cell("""
template <class T, int Iterations>
__global__ void scale_kernel(const T* x, T* y, int n, float iterations) {
  for (int i = thread_index(); i < n; i += gridDim.x * blockDim.x) {
    float v = widen(x[i]);
    for (int k = 0; k < Iterations * iterations; ++k) v = v * v + 1;
    y[i] = narrow<T>(v);
  }
}
Tensor scale(Tensor x, int64_t iterations, bool more) {
  Tensor y = output_like(x);
  int multiprocessors;
  cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0);
  dispatch(x, [&](auto type) {
    using T = decltype(type);
    auto kernel = more ? scale_kernel<T, 5> : scale_kernel<T, 1>;
    kernel<<<2 * multiprocessors, 256>>>(elements<T>(x), elements<T>(y), x.numel(), iterations);
  });
  return y;
}
ACTLAB_OPERATOR(scale, "(Tensor x, int iterations, bool more=False) -> Tensor")""")["scale"]
    guesses = [actlab.estimate(scale, X, 2), actlab.estimate(scale, X, 10), actlab.estimate(scale, X, 2, more=True)]
    few, many, as_many = (one.parts[0].instructions for one in guesses)
    assert many > 2 * few and as_many == pytest.approx(many, rel=0.1)
    assert "<<<264, 256>>>" in guesses[0].parts[0].name
    half = actlab.estimate(scale, X.half(), 2)
    assert half.terms["memory"] == pytest.approx(guesses[0].terms["memory"] / 2, rel=0.02) and not half.notes


@pytest.mark.parametrize(
    ("name", "reason"),
    [("takes_a_place", "what an atomic gives back"), ("prints", "calls printf"), ("endless", "the loop of line 14")],
)
def test_declines_a_kernel(kernels, name, reason):
    with pytest.raises(Declined, match=f"gets no estimate: {name} .*{reason}"):
        actlab.estimate(kernels[name][1, 32], X, Y, N)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x.view(-1, 1024) @ x[:1024], "calls aten.mv, and library calls"),
        (lambda x: torch.nn.functional.conv1d(x[None, None], x[None, None, :3]), "calls aten.convolution"),
        (lambda x: x.sort(), "calls aten.sort"),
        (lambda x: x * x.max().item(), "needs a tensor's values"),
        (lambda x: x.view(2, -1), "launches no kernel"),
        (lambda x: [x.neg() for _ in range(1000)], "more than 200 kernels"),
    ],
)
def test_declines_a_function(function, reason, monkeypatch):
    monkeypatch.setattr("actlab.estimating.calls.MOST_PARTS", 200)
    with pytest.raises(Declined, match=reason):
        actlab.estimate(function, X)


def test_bad_requests(kernels, tmp_path):
    with pytest.raises(KernelError, match=f"wrote element {N} .* of y"):
        actlab.estimate(kernels["unguarded"][N // 256, 256], X, Y, N)
    with pytest.raises(KernelError, match="at most 1024 threads"):
        actlab.estimate(kernels["one_each"][1, 2048], X, Y, N)
    with pytest.raises(TypeError, match=r"launched as one_each\[blocks, threads\]"):
        actlab.estimate(kernels["one_each"], X, Y, N)
    with pytest.raises(TypeError, match="expected a function and then its arguments, got NoneType"):
        actlab.estimate(None)
    with pytest.raises(ValueError, match="over 1024 GB"):
        actlab.estimate(torch.relu, torch.empty(1 << 50, device="meta"))


def test_a_card_is_a_file(tmp_path):
    card, path = dataclasses.asdict(card_choice.find(" h100")) | {"name": "$slow$"}, tmp_path / "slow.json"
    card["constants"]["memory_gb_s"] /= 10
    path.write_text(json.dumps(card), "utf-8-sig")
    guess = actlab.estimate(torch.relu, X, card=path)
    assert guess.ms == pytest.approx(10 * actlab.estimate(torch.relu, X).ms, rel=0.01)
    assert guess.plot().axes[0].get_xlabel() == "ms on the $slow$" and guess.plot()._repr_png_()
    card["sizes"]["multiprocessors"] = 0
    path.write_text(json.dumps(card))
    with pytest.raises(ValueError, match="multiprocessors is 0"):
        actlab.estimate(torch.relu, X, card=str(path))


@pytest.mark.parametrize(
    ("name", "blocks"), [("packs", N // 1024), ("one_each", N // 256), ("looping", 132), ("stretches", N // 2048)]
)
def test_without_nvidias_tools_it_says_what_is_left_out(kernels, name, blocks, monkeypatch):
    whole = actlab.estimate(kernels[name][blocks, 256], X, Y, N)
    monkeypatch.setattr(machine_code, "find_disassembler", lambda: None)
    guess = actlab.estimate(kernels[name][blocks, 256], X, Y, N)
    assert guess.limit == whole.limit and guess.ms == pytest.approx(whole.ms, rel=0.15)
    assert "arithmetic" not in guess.terms and guess.registers is None
    assert "Arithmetic and registers are left out" in str(guess) and "pip install nvidia-cuda-nvdisasm" in str(guess)
    assert "left out" in [text.get_text() for text in guess.plot().axes[0].texts]


def test_an_unknown_instruction_costs_only_the_arithmetic(kernels, monkeypatch):
    monkeypatch.delitem(run._OPERATIONS, "ISETP")
    guess = actlab.estimate(kernels["packs"][N // 1024, 256], X, Y, N)
    assert guess.limit == "memory" and "cannot run ISETP" in guess.notes[0]


def test_every_bar_but_the_recorded_one_is_dashed(kernels):
    guess = dataclasses.replace(actlab.estimate(kernels["packs"][N // 1024, 256], X, Y, N), recorded_ms=1.0)
    axes = guess.plot().axes[0]
    labels = [label.get_text() for label in axes.get_yticklabels()]
    assert [name for name, bar in zip(labels, axes.patches, strict=True) if bar.get_linestyle() != "--"] == [
        "measured on the card"
    ]


def test_no_trial_sets_a_constant_and_no_held_out_kernel_is_a_trial():
    fitted = {one.file for one in microbenchmarks(card_choice.find("H100").sizes)}
    tried, held_out = (
        {one.file for each in kinds.values() for one in each} for kinds in (trials.TRIALS, trials.HELD_OUT)
    )
    assert not fitted & (tried | held_out) and not tried & held_out


@pytest.mark.slow
@pytest.mark.parametrize(("card", "kind"), [("H200", "elementwise"), *(("H100", kind) for kind in trials.HELD_OUT)])
def test_estimates_are_near_the_recorded_times(card, kind):
    card = card_choice.find(card)
    measured = measure.MEASURED / card_choice.file_name(card.name)
    errors = [one.error for one in accuracy.compare(measured, trials.HELD_OUT[kind], card)]
    assert np.median(errors) <= 0.10 and np.mean(np.less_equal(errors, 0.25)) >= 0.9


def test_copies_to_shared_memory_count_as_loads():
    source = """#include "detail/instructions.cuh"
__global__ void staged(const uint4* x, uint4* y) {
  __shared__ uint4 places[128];
  actlab::start_copy(places + threadIdx.x, x + thread_index());
  actlab::wait_for_copies();
  y[thread_index()] = places[threadIdx.x];
}"""
    x, y = (torch.empty(N, dtype=torch.uint32, device="meta") for _ in range(2))
    guess = actlab.estimate(build_cell(source)["staged"][N // 512, 128], x, y)
    assert guess.registers and guess.copy_ms == pytest.approx(actlab.estimate(torch.clone, X).copy_ms, rel=0.01)
    staged_by_one_warp = build_cell(source)["staged"][N // 128, 32]
    waves, trip_ms = N // 128 / (132 * 32), card_choice.find("H100").constants.memory_trip_ns / 1e6
    assert actlab.estimate(staged_by_one_warp, x, y).terms["too few loads in flight"] > waves * trip_ms


@pytest.mark.parametrize(
    ("kind", "update"),
    [
        ("int", "atomicAdd(at, 1)"),
        ("int", "atomicAdd(at, t + 1)"),
        ("int", "atomicMax(at, t + 1)"),
        ("float", "atomicAdd(at, 1)"),
    ],
)
def test_what_atomics_leave_in_shared_memory_decides_later_branches(kind, update):
    source = f"""__global__ void k(float* y) {{
  __shared__ {kind} counts[64];
  const int t = threadIdx.x;
  counts[t] = 0;
  __syncthreads();
  {kind}* at = counts + t / 4;
  {update};
  __syncthreads();
  if (counts[t]) y[t] = 1;
}}"""
    guess = actlab.estimate(build_cell(source)["k"][1, 64], torch.empty(64))
    assert sum(one.bytes_moved for one in guess.lines) == 16 * 4


def test_a_later_call_knows_nothing_of_an_estimates_tensors(without_gpu):
    """Their size would raise the count of accesses at which a thread is taken to be stuck."""
    results = []
    actlab.estimate(lambda x: results.append(actlab.functional.relu(x)), X)
    with Session() as session:
        actlab.functional.relu(torch.ones(4))
    assert results and max(region.size for region in session.calls[0].regions) < X.nbytes
