"""`actlab check` and `actlab export`. Each file costs a process, so most of these are slow."""

import json
import os
import re
import select
import signal
import subprocess
import sys

import pytest
import torch

import actlab
from actlab.cli import main
from lessons import LESSONS, cells
from support import each_task, environment, python

HEADER = "import os, signal, time, torch\nfrom torch.utils.cpp_extension import load_inline\n"


def check(*arguments):
    done = python("-m", "actlab", "check", *arguments, "--json")
    assert "resource_tracker" not in done.stderr
    return done.returncode, json.loads(done.stdout)


def kinds(report, level):
    return [finding["kind"] for finding in report["findings"] if finding["level"] == level]


def write(folder, forward, before="", name="solution.py"):
    (folder / name).write_text(
        f"{HEADER}{before}\nclass ModelNew(torch.nn.Module):\n    def forward(self, x):\n        {forward}\n"
    )
    return folder / name


def classic():
    (cell,) = [cell.source for cell in cells(LESSONS[7]) if cell.source.startswith("CLASSIC")]
    return re.search(r"'''(.*)'''", cell, re.DOTALL)[1]


def exported(folder, capsys, *arguments):
    assert main(["export", *arguments, "--out", str(folder / "exported.py")]) == 0
    capsys.readouterr()
    return folder / "exported.py"


def test_bad_requests_get_one_line_and_status_2(tmp_path, capsys):
    (tmp_path / "empty.py").write_text("print('noise')")
    requests = {
        "missing.py does not exist": [tmp_path / "missing.py", "--task", "relu"],
        "unknown task 'gelu'": [tmp_path / "empty.py", "--task", "gelu"],
        "defines no ModelNew": [tmp_path / "empty.py", "--task", "relu"],
    }
    for message, arguments in requests.items():
        assert main(["check", *map(str, arguments)]) == 2
        (line,) = "".join(capsys.readouterr()).splitlines()
        assert message in line


def test_a_crash_costs_one_finding(tmp_path):
    forward = """print("noise" * 100_000); self.lock = __import__("multiprocessing").Lock()
        if x.numel() == 1025: os.kill(os.getpid(), signal.SIGSEGV)
        return torch.relu(x.nan_to_num())"""
    status, report = check(write(tmp_path, forward), "--task", "relu", "--time-limit", 600)
    assert (status, report["ok"]) == (1, False)
    assert (kinds(report, "wrong"), kinds(report, "fragile")) == (["crash", "no-launch"], ["non-finite"])
    assert "SIGSEGV" in report["findings"][0]["message"] and "1026" in report["findings"][0]["input"]
    assert "the problem's full shape, 4096 x 393216" in report["not_tried"]


def test_running_out_of_time_is_no_verdict(tmp_path, capsys):
    status = main(["check", str(write(tmp_path, "time.sleep(600)")), "--task", "relu", "--time-limit", "1", "--json"])
    report = json.loads(capsys.readouterr().out)
    assert (status, report["findings"]) == (2, []) and "gave no answer within" in report["unjudged"]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_worker_ends_with_the_command(number, tmp_path):
    os.mkfifo(tmp_path / "alive")
    file = write(tmp_path, "pass", f"alive = open({str(tmp_path / 'alive')!r}, 'w'); time.sleep(600)")
    command = [sys.executable, "-m", "actlab", "check", file, "--task", "relu", "--time-limit", "600"]
    with subprocess.Popen(command, env=environment()) as process, (tmp_path / "alive").open() as alive:
        process.send_signal(number)
        assert select.select([alive], [], [], 120)[0] and alive.read() == ""


@pytest.mark.slow
def test_a_launch_on_which_the_result_does_not_depend_is_no_kernel(tmp_path, capsys, without_gpu):
    source = exported(tmp_path, capsys, "relu").read_text()
    endings = {
        "decoy": "relu(x.detach()); return torch.relu(x)",
        "partly": "return relu(x) if x.numel() % 2 else torch.relu(x)",
    }
    for name, ending in endings.items():
        (tmp_path / f"{name}.py").write_text(source.replace("return relu(x)", ending))
    assert kinds(check(tmp_path / "decoy.py", "--task", "relu")[1], "wrong") == ["no-launch"]
    assert check(tmp_path / "partly.py", "--task", "relu")[0] == 0


@pytest.mark.slow
def test_an_export_passes(tmp_path, capsys):
    file = exported(tmp_path, capsys, "relu")
    assert "actlab" not in re.findall(r"^(?:import|from) (\w+)", file.read_text(), re.MULTILINE)
    status, report = check(file, "--task", "relu", "--strict")
    assert (status, report["findings"]) == (0, [])
    assert bool(report["speed"]) == (actlab.device().type == "cuda") != ("speed" in report["not_tried"])


@each_task
def test_an_export_has_no_word_that_kernelbench_takes_for_a_fall_back(task, tmp_path, capsys):
    code = re.sub(r"(#|//).*", "", exported(tmp_path, capsys, task.name).read_text())
    assert "__global__" in code and not re.findall(r"\b(?:pass|try\s*:|except)\b", code)


def test_export_keeps_a_file_that_differs(tmp_path, capsys):
    (tmp_path / "mine.py").write_text("precious")
    assert main(["export", "relu", "--out", str(tmp_path / "mine.py")]) == 2
    assert "pass --force" in capsys.readouterr().err
    assert (tmp_path / "mine.py").read_text() == "precious"


@pytest.mark.slow
@each_task
def test_every_export_passes(task, tmp_path, capsys):
    status, report = check(exported(tmp_path, capsys, task.name), "--task", task.name)
    assert (status, report["findings"]) == (0, [])
    print(*report["speed"], sep="\n")


@pytest.mark.slow
def test_the_tensor_core_export_passes(tmp_path, capsys):
    status, report = check(exported(tmp_path, capsys, "fused_chain", "--tensor-cores"), "--task", "fused_chain")
    assert (status, report["findings"]) == (0, [])
    print(*report["speed"], sep="\n")


@pytest.mark.slow
@pytest.mark.gpu
def test_an_export_runs_without_actlab(tmp_path, capsys):
    exported(tmp_path, capsys, "selu")
    code = "import sys, torch, exported; y = exported.ModelNew()(-torch.ones(1).cuda())"
    code += "; print(f'{y.item():.5f}', 'actlab' in sys.modules)"
    done = python("-c", code, cwd=tmp_path, TORCH_EXTENSIONS_DIR=tmp_path)
    assert done.stdout == "-1.11133 False\n", done.stderr


@pytest.mark.slow
def test_the_lessons_classic_file_takes_its_cuda_path(tmp_path):
    (tmp_path / "classic.py").write_text(classic())
    status, report = check(tmp_path / "classic.py", "--task", "relu")
    assert (status, kinds(report, "wrong")) == (0, [])
    assert {"non-finite", "stream", "view", "dtype", "no-gradient", "32-bit-index"} <= set(kinds(report, "fragile"))
    assert "launch" in next(finding["message"] for finding in report["findings"] if finding["kind"] == "empty")
    assert check(tmp_path / "classic.py", "--task", "relu", "--strict")[0] == 1
    (tmp_path / "problem.py").write_text(
        "import torch\nModel = torch.nn.SELU\nget_inputs = lambda: [torch.rand(4096, 393216)]\nget_init_inputs = list"
    )
    status, report = check(tmp_path / "classic.py", "--reference", tmp_path / "problem.py")
    assert (status, kinds(report, "wrong")) == (1, ["values"])


@pytest.mark.slow
def test_a_fall_back_hides_nothing(tmp_path, capsys, without_gpu):
    def catching(source):
        build = f"load_inline('k', '', {source!r}, is_python_module=False, no_implicit_headers=True)"
        return f"try:\n    {build}\nexcept Exception:\n    pass"

    files = [
        write(tmp_path, "return torch.relu(x)", catching("__global__ void k() { oops; }"), "broken.py"),
        write(
            tmp_path, "return torch.relu(x)", catching("#include <mma.h>\nusing namespace nvcuda;"), "tensor_core.py"
        ),
        write(tmp_path, "return torch.relu(x.cuda().to('cuda') + torch.zeros(1, device=x.device)[0])", name="plain.py"),
        tmp_path / "missing.py",
    ]
    assert main(["check", *map(str, files), "--task", "relu"]) == 1
    output = capsys.readouterr().out
    table = [re.split(r"  +", line)[1:3] for line in output.splitlines()[-4:]]
    assert table == [
        ["wrong", "build"],
        ["could not be judged", "-"],
        ["wrong", "no-launch"],
        ["could not be judged", "-"],
    ]
    assert "the emulator lacks nvcuda" in output and "cuda_sources, line 1" in output


@pytest.mark.slow
def test_a_reference_that_is_not_elementwise_is_tried_on_its_own_inputs(tmp_path):
    problem = (
        "import torch\nModel = torch.nn.Softmax\nget_inputs = lambda: [torch.rand({})]\nget_init_inputs = lambda: [1]"
    )
    solution = tmp_path / "solution.py"
    solution.write_text("import torch\nModelNew = lambda dim: torch.nn.Softmax(0)")
    (tmp_path / "problem.py").write_text(problem.format("8, 16"))
    status, report = check(solution, "--reference", tmp_path / "problem.py")
    assert (status, kinds(report, "wrong")) == (1, ["values", "no-launch"])
    assert report["findings"][0]["input"].startswith("x = get_inputs()[0]")
    (tmp_path / "problem.py").write_text(problem.format("10**6, 10**6, device='cuda'"))  # only sized, never made
    status, report = check(solution, "--reference", tmp_path / "problem.py")
    assert (status, kinds(report, "wrong")) == (1, ["values", "no-launch"])
    assert "in place of 1000000 x 1000000" in report["sizes"]


@pytest.mark.slow
def test_load_builds_a_classic_pybind_file(tmp_path):
    source = re.search(r'"""(.*)"""', classic(), re.DOTALL)[1]
    source += "bool the_old_way(torch::Tensor x) { return x.type().is_cuda(); }"
    source += "void with_an_accessor(torch::PackedTensorAccessor32<float, 1, torch::RestrictPtrTraits> x) {}"
    binding = 'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("relu", &relu); }'
    (tmp_path / "classic.cu").write_text(f"#include <torch/extension.h>\n{source}\n{binding}")
    x = torch.randn(1025, device=actlab.device())
    assert torch.equal(actlab.load(tmp_path / "classic.cu").relu(x), torch.relu(x))
