"""Problems that are too large to run are shrunk, and a solution for the full size alone is not called wrong."""

import json

import pytest
import torch

from actlab.checking.agreement import Unjudgeable
from actlab.checking.report import FRAGILE, WRONG, Finding, Report
from actlab.cli import main
from actlab.kernelbench.judge import with_full_size
from actlab.kernelbench.problem_file import QUICK, ProblemFile
from support import require_gpu_memory

CPU = torch.device("cpu")
PROBLEM = """import torch
from torch import nn
class Model(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.layers = nn.Sequential({layers})
    def forward(self, x):
        return self.layers(x)
{sizes}
def get_inputs():
    return [torch.rand(*shape)]
def get_init_inputs():
    return [channels]
"""
ROW_SUMS = """import torch
class Model(torch.nn.Module):
    def forward(self, x):
        return x.sum(1)
rows, columns = 30000, 70000
def get_inputs():
    return [torch.rand(rows, columns)]
"""
SOLUTION = '''from torch.utils.cpp_extension import load_inline
source = """
__global__ void add_up(const float* x, float* y, int rows, long columns) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (GUARD) return;
  float sum = 0;
  for (long i = FIRST; i < WIDTH; i++) sum += x[row * WIDTH + i];
  y[row] = sum;
}
torch::Tensor sums(torch::Tensor x) {
  if (FALLS_BACK) return x.sum(1);
  auto y = torch::empty({x.size(0)}, x.options());
  add_up<<<x.size(0) / 32 + 1, 32>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.size(0), x.size(1));
  return y;
}"""
built = load_inline("sums", "torch::Tensor sums(torch::Tensor x);", source, functions=["sums"])
class ModelNew(torch.nn.Module):  # torch comes from the problem's namespace
    def forward(self, x):
        return built.sums(x)
'''


def problem(folder, layers, sizes):
    (folder / "problem.py").write_text(PROBLEM.format(layers=layers, sizes=sizes))
    return ProblemFile(folder / "problem.py")


@pytest.mark.parametrize(
    ("layers", "sizes"),
    [
        ("nn.Linear(channels, channels), nn.BatchNorm1d(channels)", "channels = 2**20; shape = 10**6, channels"),
        ("nn.Conv2d(3, channels, 3), nn.GroupNorm(8, channels)", "channels = 24; shape = 4096, 3, 5000, 5000"),
        ("nn.Upsample(scale_factor=2), nn.LayerNorm(channels)", "channels = 1024; shape = 512, 512, 512"),
    ],
)
def test_terabytes_shrink_to_sizes_that_still_fit_together(layers, sizes, tmp_path):
    module = problem(tmp_path, layers, sizes).fitting(CPU).module
    y = module.Model(*module.get_init_inputs())(*module.get_inputs())
    assert 1 < y.numel() <= QUICK.tensor


def test_different_sizes_stay_different(tmp_path):
    file = problem(tmp_path, "nn.Softmax(1)", "channels = 4096; shape = 8192, channels, 4096")
    ((first, second, third),) = file.fitting(CPU).cost.input_shapes
    assert first != second == third


def test_a_small_problem_is_left_as_it_is(tmp_path):
    file = problem(tmp_path, "nn.Softmax(1)", "channels = 300; shape = 500, channels")
    assert file.fitting(CPU) is file.full


def test_sizes_inside_the_class_cannot_be_shrunk(tmp_path):
    file = problem(tmp_path, "nn.Linear(10**6, 10**6)", "channels = 1; shape = 8, 10**6")
    with pytest.raises(Unjudgeable, match="1,000,000,000,000 elements"):
        file.fitting(CPU)


def check_row_sums(mistake, folder, capsys):
    text = SOLUTION
    for name, value in (
        {"GUARD": "row >= rows", "FIRST": "0", "WIDTH": "columns", "FALLS_BACK": "false"} | mistake
    ).items():
        text = text.replace(name, value)
    (folder / "problem.py").write_text(ROW_SUMS)
    (folder / "solution.py").write_text(text)
    arguments = [folder / "solution.py", "--reference", folder / "problem.py", "--json", "--time-limit", 600]
    return main(["check", *map(str, arguments)]), capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mistake", "status", "said"),
    [
        ({}, 0, "in place of 30000 x 70000"),
        ({"FIRST": "1"}, 1, '"kind": "values"'),
        ({"GUARD": "false"}, 1, '"kind": "out-of-bounds"'),
        ({"WIDTH": "70000L"}, 0, "x 70000, in place of"),
        ({"FALLS_BACK": "x.numel() > 1e9"}, 1, "no kernel of its own is launched"),
        ({"FALLS_BACK": "x.numel() < 1e9"}, 2, "launches a kernel only at the full size"),
        ({"WIDTH": "short(columns)"}, 1, "On inputs of 3 x 70000"),
    ],
)
def test_only_what_is_wrong_at_the_full_size_too_is_wrong(mistake, status, said, tmp_path, capsys, without_gpu):
    found, output = check_row_sums(mistake, tmp_path, capsys)
    assert (found, said in output) == (status, True), output
    assert bool(json.loads(output)["passes_kernelbench"]) == (status == 0)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("mistake", "status", "said"),
    [
        ({}, 0, "Then at the full size, 30000 x 70000"),
        ({"WIDTH": "70000L"}, 0, "It fails at smaller sizes."),
        ({"WIDTH": "short(columns)"}, 1, "It fails at smaller sizes too."),
    ],
)
def test_a_gpu_runs_the_full_size_too(mistake, status, said, tmp_path, capsys):
    require_gpu_memory(60)
    found, output = check_row_sums(mistake, tmp_path, capsys)
    assert (found, said in output) == (status, True), output
    assert (json.loads(output)["speedup"] is not None) == (status == 0)


def test_the_full_size_has_the_last_word_if_it_has_one():
    wrong, fragile = Finding(WRONG, "values", "", ""), Finding(FRAGILE, "view", "", "")
    timed, failed = Report("", "", speed=["fast"], speedup=2.0), Report("", "", [wrong])
    needs_full_size, too_large = (
        Report("", "", unjudged="for the full size alone"),
        Report("", "", unjudged="out of memory"),
    )
    for small, full, verdict, findings, speedup in [
        (Report("", "", [fragile]), timed, "right", [fragile], 2.0),
        (needs_full_size, timed, "right", [], 2.0),
        (failed, timed, "right", [], 2.0),
        (timed, failed, "wrong", [wrong], None),
        (failed, too_large, "wrong", [wrong], None),
        (needs_full_size, too_large, "could not be judged", [], None),
    ]:
        report = with_full_size(small, full, "9 x 9")
        assert (report.verdict, report.findings, report.speedup) == (verdict, findings, speedup)
    assert with_full_size(timed, too_large, "").not_tried == ["the full size, since out of memory"]
    elementwise = Report("", "", not_tried=["streams", "the problem's full shape, 9 x 9"])
    assert with_full_size(elementwise, timed, "9 x 9").not_tried == ["streams"]
