"""A beginner's mistakes cost the notebook nothing, and each gets a message to act on."""

import os
import re
import shutil
import signal
import threading
import uuid

import pytest
import torch
from IPython.core.interactiveshell import InteractiveShell

import actlab
from actlab.common.errors import KernelError
from actlab.emulator import session
from actlab.notebook import exercise, save_figures
from actlab.notebook.magic import build_cell
from support import ROOT, python, scaling_source

CELL = """__global__ void k(const float* x, float* y, int n, int mistake) {
  float v = x[0];
  if (mistake == 1) { printf("looping\\n"); while (v != 1) v = v * 0.5f + 1; }
  if (mistake == 2) memset(y, 0, 4 * n + 4);
  if (mistake == 3) std::memcpy(y, x + 1, 4 * n);
  if (mistake == 4) printf("thread %d\\n", int(thread_index()));
  if (mistake == 5) { again: goto again; }
  if (thread_index() < n) y[thread_index()] = v;
}
Tensor f(Tensor x, int64_t mistake) {
  Tensor y = output_like(dense_float32(x));
  float *in = elements<float>(x), *out = elements<float>(y);
  if (mistake == 6) cudaMemset(out, 0, 1 << 26);
  if (mistake == 7) cudaMemcpy(out, in, 4 * x.numel() + 1, cudaMemcpyDeviceToDevice);
  if (mistake == 8) k(in, out, x.numel(), 0);
  if (mistake == 9) for (int i = 0; i < 1;) {}
  k<<<blocks_for(x.numel(), 4), 4>>>(in, out, x.numel(), mistake);
  return y;
}
ACTLAB_OPERATOR(f, "(Tensor x, int mistake) -> Tensor")
"""


@pytest.fixture
def shell(without_gpu):
    shell = InteractiveShell.instance()
    shell.run_cell("%load_ext actlab\nimport actlab, torch")
    yield shell
    InteractiveShell.clear_instance()


@pytest.fixture
def f(without_gpu):
    return build_cell(CELL)["f"]


def shown(shell, capsys, code, **options):
    capsys.readouterr()
    assert not shell.run_cell(code, **options).success
    return re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (2, "wrote elements 0 to 3 (byte offset 0) of the output, which has 3 elements\n  cell, line 5"),
        (3, "read elements 1 to 3 (byte offset 4) of x, which has 3 elements\n  cell, line 6"),
        (6, "the host code wrote elements 0 to 16777215 (byte offset 0) of the output"),
        (7, "the host code read elements 0 to 2 (byte offset 0) of x"),
        (8, "called the kernel k like a function: launch it as k<<<blocks, threads>>>(...)"),
        pytest.param(1, "thread 0 is stuck in a loop that does not end\n  cell, line 4", marks=pytest.mark.slow),
        pytest.param(9, "the host code is stuck in a loop that does not end\n  cell, line 17", marks=pytest.mark.slow),
    ],
)
def test_an_error_names_the_mistake_and_the_next_call_works(f, mistake, message):
    with pytest.raises(KernelError) as caught:
        f(torch.full((3,), 5.0), mistake)
    assert message in str(caught.value)
    assert f(torch.ones(3), 0).tolist() == [1, 1, 1]


@pytest.mark.parametrize("mistake", [1, 5, 9])
def test_an_interrupt_stops_any_loop(shell, f, mistake, capsys, monkeypatch):
    # The signal comes once the call is under way: its output is allocated before the loop.
    add_result = session._Regions.add_result
    monkeypatch.setattr(
        session._Regions, "add_result", lambda *args: os.kill(os.getpid(), signal.SIGINT) or add_result(*args)
    )
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        shell.user_ns["f"] = f
        text = shown(shell, capsys, f"f(torch.full((3,), 5.0), {mistake})")
    finally:
        signal.signal(signal.SIGINT, before)
        monkeypatch.undo()
    assert text.removeprefix("looping\n").startswith("Interrupted: ") and "Traceback" not in text
    assert f(torch.ones(3), 0).tolist() == [1, 1, 1]


def test_printf_comes_with_its_own_call_and_is_capped(f, capsys):
    f(torch.ones(2), 4)
    assert capsys.readouterr().out == "".join(f"thread {number}\n" for number in range(4))
    f(torch.ones(100_000), 4)
    assert capsys.readouterr().out.splitlines()[99:] == ["thread 99", "... and 99,900 more from printf"]
    actlab.check(lambda x: f(x, 4), "relu")
    assert 1 < len(capsys.readouterr().out.splitlines()) <= 102


def test_an_edited_file_is_checked_like_a_cell(tmp_path, monkeypatch, without_gpu):
    assert not actlab.load("relu").relu.extension.checked
    shutil.copytree(ROOT / "kernels", tmp_path / "kernels")
    monkeypatch.chdir(tmp_path)
    relu = tmp_path / "kernels/relu.cu"
    naive = relu.read_text().rpartition("ACTLAB_ELEMENTWISE")[0]  # the tuned kernels would take seconds to build
    relu.write_text(naive.replace("i < n", "i > n"))
    with pytest.raises(KernelError, match=r"thread 4 read element 4 .* of x.*\n  relu.cu, line 8"):
        actlab.load("relu").relu_naive(torch.ones(3))


def test_a_cell_that_fails_costs_no_variable(shell, capsys):
    shell.user_ns["name"] = "mine"
    shown(shell, capsys, '%%cuda\n#define ENTRY(name) ACTLAB_OPERATOR(name, "oops")\nnot C++ at all')
    assert shell.user_ns["name"] == "mine"


def test_a_cell_that_fails_leaves_no_old_definition(shell, capsys, without_nvcc):
    for broken, cell_id in [(scaling_source("undeclared_factor"), None), ("not C++ at all", "one")]:
        assert shell.run_cell("%%cuda\n" + scaling_source(), cell_id=cell_id).success
        shown(shell, capsys, "%%cuda\n" + broken, cell_id=cell_id)
        assert "scale is not defined: its %%cuda cell did not build" in shown(shell, capsys, "scale(torch.ones(1))")
        verdict = exercise(shell.user_ns["scale"], lambda x: 2 * x)
        assert not verdict.solved and "did not build" in verdict.text
        assert not actlab.check(shell.user_ns["scale"], lambda x: 2 * x).ok


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("scale(Tensor x)", "tanh(Tensor x)", "give yours another name, such as my_tanh"),
        ('"(Tensor x)', '"scale(Tensor x)', 'start that at its bracket, as "(Tensor x) -> Tensor"\n  cell, line 11'),
        ("(Tensor x) ->", "(Tensor x) >", "found '>' here\n  cell, line 11"),
        ("thread_index();", "thread_index()", "cell, line 3:  const int64_t i"),
    ],
    ids=["tanh", "a name in the schema", "a typo in the schema", "a semicolon"],
)
def test_a_build_error_says_what_to_do(shell, capsys, old, new, message, without_nvcc):
    source = scaling_source().replace(old, new)
    source = source.replace("OPERATOR(scale", "OPERATOR(tanh") if "tanh" in new else source
    text = shown(shell, capsys, "%%cuda\n" + source)
    assert message in text and "Traceback" not in text


@pytest.mark.parametrize("above", ["# my kernel\n", "// mine\n\n"])
def test_a_comment_may_stand_above_the_magic_and_lines_keep_their_numbers(shell, capsys, above):
    kernel = "%%cuda\n__global__ void fill(float* y) { y[1] = 1; }"
    assert shell.run_cell(above + kernel).success
    assert f"cell, line {above.count(chr(10)) + 2}:" in shown(shell, capsys, "fill[1, 1](torch.ones(1))")
    assert "%%cuda must be the first line of its cell" in shown(shell, capsys, f"import torch\n{kernel}")
    assert shell.run_cell(f'text = """\n{kernel}"""').success


def test_an_interrupted_build_gets_one_line_and_starts_afresh(shell, capsys, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    cell = f"%%cuda\n__global__ void k(float* y) {{ y[0] = 1; }}  // {uuid.uuid4()}: not in any cache"
    with monkeypatch.context() as patch:
        patch.setattr("actlab.compiler.ninja.run", interrupted)
        assert shown(shell, capsys, cell) == "Interrupted: the build was stopped, and starts afresh the next time.\n"
    assert shell.run_cell(cell).success


def test_save_figures_takes_a_trace_and_refuses_what_has_no_picture(tmp_path, without_gpu):
    fill = build_cell("__global__ void fill(float* y) { y[1] = 1; }")["fill"]
    trace = actlab.trace(fill[1, 1], torch.ones(2))
    with pytest.raises(TypeError, match="expected run to be a figure.*got Results: draw it with actlab.plot_speedup"):
        save_figures(tmp_path, threads=trace, run=actlab.recorded("relu"))
    assert not list(tmp_path.iterdir())
    save_figures(tmp_path, threads=trace)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["threads.pdf", "threads.png", "threads.svg"]


def test_no_registration_aborts_python(without_gpu):
    source = '#define SCHEMA "f(Tensor x, ) ->"\nSTABLE_TORCH_LIBRARY(mine, m) { m.def(SCHEMA); m.def(SCHEMA); }'
    with pytest.raises(
        RuntimeError, match="cell builds, but PyTorch refuses to load it: .*(schema|expected|multiple times)"
    ):
        build_cell(source)


def test_a_learners_mistake_shows_no_frames_of_the_library(shell, f, capsys):
    shell.user_ns["f"] = f
    mistakes = ["f(torch.ones(2).half(), 0)", "f([1.0], 0)", "actlab.load('gelu')", "actlab.check(f, 'gelu')"]
    for code in [*mistakes, "f(torch.ones(2, requires_grad=True), 0).sum().backward()"]:
        assert len(shown(shell, capsys, code).splitlines()) == 1
    assert "Traceback" in shown(shell, capsys, "def mine(x): raise ValueError\nactlab.trace(mine, torch.ones(1))")


def test_a_trace_is_not_disturbed_by_another_thread(f):
    done, wrong = threading.Event(), []

    def meanwhile():
        while not done.is_set():
            wrong.extend([] if actlab.functional.relu(-torch.ones(50_000)).sum() == 0 else ["relu"])

    other = threading.Thread(target=meanwhile)
    other.start()
    try:
        assert {len(actlab.trace(f, torch.ones(64), 0).accesses) for _ in range(30)} == {128}
    finally:
        done.set()
        other.join()
    assert not wrong


@pytest.mark.slow
def test_a_child_forked_while_another_thread_runs_a_kernel_can_run_one():
    code = """
import os, signal, threading, torch, actlab
def forever():
    while True:
        actlab.functional.relu(torch.ones(1 << 20))
actlab.functional.relu(-torch.ones(1 << 20))  # a fork during PyTorch's own first use of these would hang
threading.Thread(target=forever, daemon=True).start()
for _ in range(20):
    if (child := os.fork()) == 0:
        signal.alarm(120)
        os._exit(int(actlab.functional.relu(-torch.ones(1)).item()))
    assert os.waitpid(child, 0)[1] == 0
print("all returned", flush=True)
os._exit(0)
"""
    done = python("-c", code, ACTLAB_DEVICE="cpu", OMP_NUM_THREADS=1)
    assert done.stdout == "all returned\n", done.stderr
