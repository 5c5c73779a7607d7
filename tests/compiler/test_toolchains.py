"""Which card and which nvcc go together, and what nvcc says of code that runs on the emulator."""

import re
import subprocess

import pytest
import torch

import actlab
from actlab.cli import main
from actlab.common.errors import BuildError, UnsupportedError
from actlab.compiler import architectures, nvcc, nvcc_check, toolchain
from actlab.compiler.errors import unsupported
from actlab.compiler.project import Kind, Project
from actlab.compiler.source import Source
from actlab.notebook.magic import build_cell
from support import scaling_source


@pytest.fixture
def card(monkeypatch):
    def pretend(capability):
        monkeypatch.delenv("ACTLAB_DEVICE", raising=False)
        monkeypatch.setattr(torch.version, "cuda", toolchain.require_nvcc().version.rpartition(".")[0])
        answers = {"is_available": True, "device_count": 1, "get_device_capability": capability, "get_device_name": "X"}
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)

    return pretend


@pytest.mark.nvcc
@pytest.mark.parametrize(("capability", "words"), [((3, 0), "3.0 is too old"), ((99, 1), "99.1 is too new")])
def test_a_card_that_nvcc_cannot_build_for_is_named_and_not_used(card, capability, words, capsys, caplog, monkeypatch):
    card((8, 6))
    assert actlab.device().type == "cuda"
    card(capability)
    assert (actlab.device().type, actlab.device().type) == ("cpu", "cpu")
    assert caplog.text.count(words) == 1
    assert main(["doctor"]) == 0
    assert re.search(f"Kernels run on the CPU emulator.*\n- nvcc .* {words}", capsys.readouterr().out)
    monkeypatch.setenv("ACTLAB_DEVICE", "cuda")
    with pytest.raises(RuntimeError, match=words):
        actlab.device()


@pytest.mark.nvcc
def test_without_nvcc_a_gpu_is_told_what_it_can_run(card, monkeypatch, capsys, caplog):
    card((8, 6))
    monkeypatch.setattr(toolchain, "find_nvcc", lambda: None)
    toolchain._say_once.cache_clear()
    assert (actlab.device().type, main(["doctor"])) == ("cpu", 0)
    for text in (caplog.text, capsys.readouterr().out):
        assert "install" in text and "Kernels alone, launched as kernel[grid, block](...), need no nvcc" in text


@pytest.mark.parametrize(
    ("cuda", "command"),
    [
        ("13.0", "pip install 'cuda-toolkit[nvcc,cccl,nvvm,crt,cudart]==13.0.*'"),
        ("12.8", "conda install -c conda-forge cuda-nvcc cuda-cudart-dev cuda-version=12.8"),
    ],
)
def test_the_advice_fits_torchs_cuda(monkeypatch, cuda, command):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    assert toolchain.install_nvcc_command() == command


@pytest.mark.parametrize(
    ("flags", "cards"),
    [
        ("-O3 --use_fast_math", None),
        ("-arch=sm_75", None),
        ("-arch native", None),
        ("-gencode=arch=compute_70,code=[sm_70,compute_70]", None),
        ("-arch=sm_90", "9.0 or later"),
        ("--gpu-architecture sm_90a", "9.0"),
        ("-arch=compute_80 -code=sm_86", "8.6"),
        ("-gencode arch=compute_80,code=sm_80", "8.0"),
        (
            "-gencode=arch=compute_75,code=sm_75 --generate-code=arch=compute_120,code=compute_120",
            "7.5 and 12.0 or later",
        ),
    ],
)
def test_flags_that_tie_a_build_to_some_cards(flags, cards):
    assert architectures.limitation(flags.split(), 80) == cards


@pytest.mark.nvcc
def test_flags_that_nvcc_refuses_are_the_authors_fault():
    project = Project(Kind.SOLUTION, (Source.from_text("a.cu", "__global__ void k() {}"),), nvcc_flags=("-arch=sm_20",))
    with pytest.raises(BuildError, match="sm_20"):
        nvcc_check.nvcc_accepts(project)


@pytest.mark.slow
@pytest.mark.nvcc
@pytest.mark.parametrize(
    ("before", "factor", "host"),
    [("float two() { return 2; }", "two()", ""), ("__device__ int none() { return 0; }", "2.0f", " + none()")],
    ids=["a kernel calls a host function", "host code calls a device function"],
)
def test_check_asks_nvcc(before, factor, host, without_gpu):
    source = (
        scaling_source(factor)
        .replace("x.numel();", f"x.numel(){host};")
        .replace("scale_kernel<<<", "if (n) scale_kernel<<<")
    )
    report = actlab.check(build_cell(f"{before}\n{source}")["scale"], lambda x: 2 * x)
    (finding,) = [one for one in report.findings if one.kind == "build"]
    assert finding.level == "wrong" and re.search(r"nvcc rejects it:\n.*calling a .*\n  cell, line", finding.message)


@pytest.mark.nvcc
def test_a_name_that_only_sounds_like_cudas_is_a_mistake(without_gpu):
    with pytest.raises(BuildError, match='"__hsigmoid" is undefined') as caught:
        build_cell(scaling_source("__half2float(__hsigmoid(__float2half(1)))"))
    assert not isinstance(caught.value, UnsupportedError)


@pytest.mark.slow
@pytest.mark.nvcc
def test_what_only_the_emulator_cannot_build_is_no_mistake(without_gpu):
    with pytest.raises(UnsupportedError, match="nvcc accepts it, but the emulator cannot build it: .*pciBusID"):
        build_cell("int bus(cudaDeviceProp card) { return card.pciBusID; }\n" + scaling_source())


@pytest.mark.nvcc
def test_without_nvcc_every_function_of_cuda_is_served_or_known_to_be_missing():
    headers = [path for flag in nvcc.toolkit_folders()[0][1::2] for path in flag.rglob("*.h")]
    names = {"cuda_runtime_api.h", "device_functions.h", "math_functions.h", "cuda_fp16.h", "cuda_bf16.h"}
    text = "".join(path.read_text() for path in headers if path.name in names or "intrinsics" in path.name)
    declared = re.findall(
        r"^(?:extern|__CUDA_\w+_DECL__|__SM_\w+_DECL__|__DEVICE_\w+_DECL__) [^(\n]*?(\w+) *\(", text, re.M
    )
    command = [*toolchain.host_compiler().command, "-E", "-dD", "-xc++", "-include", "cmath", "-include", "cstring"]
    command += [word for name in ("cstdio", "cstdlib", "ctime", "cassert") for word in ("-include", name)]
    in_the_c_library = set(re.findall(r"\w+", subprocess.check_output([*command, "/dev/null"], text=True)))
    functions = {
        name for name in declared if not re.match(r"_[a-zA-Z]|__(cuda|libcpp|is[a-z]|signbit)|.*__$", name)
    } - in_the_c_library
    assert len(functions) > 500
    assert sorted(name for name in functions - unsupported.emulated_names() if not unsupported.is_of_cuda(name)) == []
