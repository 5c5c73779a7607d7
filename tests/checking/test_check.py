"""Lesson 07 asserts a finding for each kernel of its gallery. These tests cover what it does not."""

import functools

import pytest
import torch
import torch.nn.functional as F

import actlab
from actlab.checking.check import Check
from actlab.checking.report import Report
from actlab.checking.runner import Runner
from actlab.kernelbench.solution_file import problem_for_task
from actlab.notebook.magic import build_cell
from actlab.tasks import TASKS, ChainModel
from lessons import LESSONS, cells, run_cell
from support import each_task


def kinds(report):
    return [(finding.level, finding.kind) for finding in report.findings]


@functools.cache
def gallery():
    namespace = {"torch": torch}
    for cell in cells(LESSONS[7]):
        if "gallery" in cell.metadata.get("tags", []):
            run_cell(cell.source, namespace)
    return namespace


def from_the_gallery(name):
    return gallery()["launched"](gallery()[name])


@pytest.mark.slow
@each_task
def test_pytorchs_operators_and_ours_have_no_finding(task):
    for candidate in (task.reference, task.operator, *task.baselines.values()):
        report = actlab.check(candidate, task.name)
        assert report.ok and not report.findings, report


def test_the_gallerys_good_kernel_has_only_the_limits_of_a_kernel_alone():
    assert kinds(actlab.check(from_the_gallery("good"), F.elu)) == [("fragile", "no-gradient"), ("fragile", "dtype")]


@pytest.mark.parametrize("name", ["flipped_sign", "misread_tail"])
def test_the_line_in_a_finding_can_be_pasted(name):
    candidate = from_the_gallery(name)
    (finding,) = [one for one in actlab.check(candidate, F.elu).findings if one.level == "wrong"]
    pasted = {"torch": torch}
    exec(finding.input, pasted)
    assert pasted["x"].numel() <= 2
    assert candidate(pasted["x"])[0].item() == pytest.approx(float(finding.got), rel=1e-4)
    assert F.elu(pasted["x"])[0].item() == pytest.approx(float(finding.wanted), rel=1e-4)
    assert finding.cause


def leaves_a_tail(x):
    torch.relu(x)  # freed at once, so that the next allocation recycles the right answer
    y = torch.empty_like(x, memory_format=torch.contiguous_format)
    y.view(-1)[: x.numel() // 4 * 4] = torch.relu(x).flatten()[: x.numel() // 4 * 4]
    return y


class Subclass(torch.Tensor):
    pass


def only_matrices(x):
    rows, columns = x.shape
    return torch.relu(x)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("candidate", "task", "level", "kind"),
    [
        (lambda x: x.clone(), "relu", "wrong", "values"),
        (lambda x: 1.0507 * x, "selu", "wrong", "values"),
        (lambda x: F.leaky_relu(x, 0.011), "leaky_relu", "wrong", "values"),
        (lambda x, add_value: F.gelu(torch.tanh(F.silu(x))), "fused_chain", "wrong", "values"),
        (leaves_a_tail, "relu", "wrong", "unwritten"),
        (torch.relu_, "relu", "wrong", "input-changed"),
        (lambda x: torch.relu(x).flatten(), "relu", "wrong", "shape"),
        (lambda x: None, "relu", "wrong", "shape"),
        (only_matrices, "relu", "wrong", "raises"),
        (lambda x: torch.relu(x) * (x.numel() <= 1 << 24), "relu", "wrong", "large-size"),
        (lambda x: x * torch.sigmoid(x).detach(), "swish", "wrong", "gradient"),
        (lambda x: torch.relu(x.detach()), "relu", "fragile", "no-gradient"),
        (lambda x: F.gelu(x, approximate="tanh"), F.gelu, "wrong", "values"),
        (lambda x: 1.00005 * F.gelu(x), F.gelu, "fragile", "approximation"),
        (lambda x: x * x.exp() / (1 + x.exp()), "swish", "fragile", "extreme"),
        (lambda x: torch.relu(x).as_subclass(Subclass), "relu", "wrong", "shape"),
        (lambda x: x.clamp(0, 6), F.relu6, "fragile", "kink"),
        (lambda x: x * (x.abs() >= 0.375), functools.partial(F.hardshrink, lambd=0.375), "fragile", "kink"),
        (lambda x: torch.relu(x + 0 * x.max()), "relu", "fragile", "empty"),
    ],
)
def test_a_python_callable(candidate, task, level, kind):
    report = actlab.check(candidate, task)
    assert (level, kind) in kinds(report), report
    assert report.ok == (level == "fragile")


@pytest.mark.parametrize(
    ("candidate", "reference", "cause"),
    [
        (lambda x: F.leaky_relu(x, 0.5), "relu", "It is right on every positive input"),
        (lambda x: F.leaky_relu(x, -0.01), "leaky_relu", "Each wrong value is the wanted one with the sign flipped."),
        (lambda x: F.leaky_relu(x, 0.1), "leaky_relu", "Each wrong value is the wanted one times 10."),
        (torch.clone, "relu", "Wherever it is wrong, it is x, unchanged."),
    ],
)
def test_a_cause_is_given_only_where_it_is_sure(candidate, reference, cause):
    assert actlab.check(candidate, reference).findings[0].cause.startswith(cause)


@pytest.mark.parametrize("dimension", [0, 1, 2])
def test_a_limit_on_any_one_dimension_is_found(dimension):
    report = actlab.check(lambda x: torch.relu(x) * (x.dim() < 4 or x.shape[dimension] < 65536), "relu")
    assert kinds(report) == [("wrong", "size")]


def test_a_model_runs_on_the_references_weights_and_keeps_its_own():
    class Renamed(torch.nn.Module):
        def __init__(self, forgets_bias):
            super().__init__()
            self.extra, self.layer, self.forgets_bias = (
                torch.nn.Parameter(torch.zeros(7)),
                torch.nn.Linear(12, 7),
                forgets_bias,
            )
            torch.nn.init.zeros_(self.layer.bias)

        def forward(self, x):
            product = F.linear(x, self.layer.weight, None if self.forgets_bias else self.layer.bias)
            return F.gelu(torch.tanh(F.silu(product + self.extra)))

    right = Renamed(False)
    assert not actlab.check(right, "fused_chain").findings
    assert not right.layer.bias.any()
    assert kinds(actlab.check(Renamed(True), ChainModel(12, 7, (7,)))) == [("wrong", "values")]


def findings_of_a_model_class(model_class, task):
    report = Report("ModelNew", task)
    check, runner = Check(report), Runner(problem_for_task(model_class, TASKS[task], actlab.device()), actlab.device())
    for name in ("values", "sizes", "wide", "settings"):
        check.run(name, runner)
    return [(finding.level, finding.kind, finding.message.partition(":")[0]) for finding in report.findings]


@pytest.mark.parametrize(("side", "columns"), [("output", 8192), ("input", 12)])
def test_a_model_that_stops_at_a_blocks_width_is_wrong(side, columns):
    class Narrow(ChainModel):
        def forward(self, x):
            def first_1024(values):
                return values * (torch.arange(values.shape[-1], device=x.device) < 1024)

            return first_1024(super().forward(x)) if side == "output" else super().forward(first_1024(x))

    assert findings_of_a_model_class(Narrow, "fused_chain") == [("wrong", "size", f"With {columns} output features")]
    assert findings_of_a_model_class(ChainModel, "fused_chain") == []


@pytest.mark.parametrize(
    ("formula", "failing"), [(lambda x, slope: F.leaky_relu(x), 0.2), (lambda x, slope: x.maximum(slope * x), 3.0)]
)
def test_a_slope_that_is_ignored_or_assumed_small_is_fragile(formula, failing):
    class Leaky(torch.nn.LeakyReLU):
        def forward(self, x):
            return formula(x, self.negative_slope)

    wanted = [("fragile", "argument", f"With ModelNew(negative_slope={failing})")]
    assert findings_of_a_model_class(Leaky, "leaky_relu") == wanted
    assert findings_of_a_model_class(torch.nn.LeakyReLU, "leaky_relu") == []


def test_a_race_that_starts_with_the_second_block_is_not_said_to_lie_between_blocks(without_nvcc):
    kernel = build_cell("""__global__ void k(const float* x, float* y, int n) {
  const int i = thread_index();
  if (i < n) y[n > 256 && i == 1 ? 0 : i] = x[i];
}""")["k"]

    def copy(x):
        x, y = x.contiguous(), torch.empty(x.shape)
        kernel[-(-x.numel() // 256), 256](x, y, x.numel())
        return y

    race = actlab.check(copy, torch.clone).findings[0]
    assert (race.kind, race.cause) == ("race", "It is right on 256 elements, and not on 257.")


def test_a_race_is_not_blamed_on_the_formula():
    cell = """__global__ void k(const float* x, float* y, int64_t n) {
  __shared__ float tile[256];
  tile[threadIdx.x] = 0.0f;
  __syncthreads();
  if (thread_index() < n) tile[255 - threadIdx.x] = x[thread_index()];
  const float mirrored = tile[threadIdx.x];
  __syncthreads();
  tile[255 - threadIdx.x] = mirrored;
  __syncthreads();
  if (thread_index() < n) y[thread_index()] = tile[threadIdx.x];
}
Tensor f(Tensor x) {
  Tensor y = output_like(x);
  int fewest_blocks, threads;
  cudaOccupancyMaxPotentialBlockSize(&fewest_blocks, &threads, k, 0, 256);
  k<<<blocks_for(x.numel(), threads), threads>>>(elements<float>(x), elements<float>(y), x.numel());
  return y;
}
ACTLAB_OPERATOR(f, "(Tensor x) -> Tensor")"""
    assert kinds(actlab.check(build_cell(cell)["f"], torch.clone)) == [("wrong", "race")]


def test_a_candidates_text_stays_text():
    def hostile(x):
        raise ValueError("<script>alert(1)</script> \x1b[2J")

    hostile.__name__ = "<img src=x>"
    report = actlab.check(hostile, "relu")
    assert "<script" not in report._repr_html_() and "<img" not in report._repr_html_()
    assert "&lt;script&gt;" in report._repr_html_()
    assert "\x1b" not in repr(report) and "\\x1b[2J" in repr(report)


def test_bad_arguments_and_a_failing_reference():
    with pytest.raises(ValueError, match="unknown task 'gelu': expected one of relu, leaky_relu"):
        actlab.check(torch.relu, "gelu")
    with pytest.raises(TypeError, match="must be callable, got str"):
        actlab.check("relu", "relu")
    report = actlab.check(torch.relu, lambda x: 1 / 0)
    assert (report.ok, report.findings) == (False, [])
    assert "the reference raised ZeroDivisionError" in report.unjudged
