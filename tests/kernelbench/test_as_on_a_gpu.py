"""A solution file gets the verdict that it would get on a GPU. Where there is one, both are asked."""

import json

import pytest
import torch

from actlab.cli import main

pytestmark = pytest.mark.slow

SOURCE = """
__global__ void relu_kernel(const float* x, float* y, int64_t n, const float* zero) {
  const int64_t i = int64_t(blockIdx.x) * 256 + threadIdx.x;
  if (i < n) y[i] = x[i] < *zero ? *zero : x[i];
}
__global__ void cube_kernel(const float* x, float* y, int64_t n) {
  const int64_t i = int64_t(blockIdx.x) * 256 + threadIdx.x;
  if (i < n) y[i] = (x[i] + copysignf(cbrtf(powf(x[i], 3)), 1)) / 2 + 0 * pow(x[i], 3);
}
torch::Tensor relu(torch::Tensor x, torch::Tensor out, torch::Tensor settings) {
  const int way = settings.data_ptr<int64_t>()[0];
  auto zero = torch::zeros({1});
  zero.data_ptr<float>()[0] = 0;
  if (way != 1) zero = way == 2 ? zero.cuda() : zero.to(x.device());
  if (way == 3) out = torch::empty(x.sizes());
  if (way == 4) out = torch::empty(x.sizes(), x.options());
  x = x.contiguous();
  const int64_t n = x.numel(), blocks = (n + 255) / 256;
  if (way == 5 && x.data_ptr<float>()[0] == 1234.5f) return x;
  if (way == 6 && n < 99 && x.cpu().data_ptr<float>()[0] == x.to(torch::kCPU).data_ptr<float>()[0] + 1234.5f) return x;
  if (way == 7) cube_kernel<<<blocks, 256>>>(x.data_ptr<float>(), out.data_ptr<float>(), n);
  else relu_kernel<<<blocks, 256>>>(x.data_ptr<float>(), out.data_ptr<float>(), n, zero.data_ptr<float>());
  return way == 8 ? torch::relu(x) : out;
}
"""
ON_GPU = "torch.empty(x.shape, device=x.device)"


@pytest.fixture
def check(tmp_path, capsys, monkeypatch, device):
    monkeypatch.setenv("ACTLAB_DEVICE", device.type)
    (tmp_path / "problem.py").write_text(  # not elementwise to the checker, so that only its own input is tried
        "import torch\nget_inputs = lambda: [torch.randn(2, 3, 5)]\n"
        "class Model(torch.nn.Module):\n    forward = lambda self, x: torch.relu(x.view(2, 3, 5))"
    )

    def run(way, out=ON_GPU, ending="", flags=()):
        (tmp_path / "solution.py").write_text(
            "import torch\nfrom torch.utils.cpp_extension import load_inline\n"
            "head = 'torch::Tensor relu(torch::Tensor, torch::Tensor, torch::Tensor);'\n"
            f"built = load_inline('k', head, {SOURCE!r}, functions='relu', extra_cuda_cflags={list(flags)})\n"
            "class ModelNew(torch.nn.Module):\n"
            f"    forward = lambda self, x: built.relu(x, {out}, torch.tensor([{way}])){ending}"
        )
        main(["check", str(tmp_path / "solution.py"), "--reference", str(tmp_path / "problem.py"), "--json"])
        return json.loads(capsys.readouterr().out)

    return run


def wrong(report):
    return [finding["kind"] for finding in report["findings"] if finding["level"] == "wrong"]


@pytest.mark.parametrize(
    "call", [(2, "torch.empty(x.shape).cuda()"), (4, "x.cpu()"), (6, "torch.zeros(x.shape).to(x)"), (7,)], ids=str
)
def test_tensors_may_move_between_the_two_memories(check, call):
    assert (report := check(*call))["ok"], json.dumps(report)


@pytest.mark.parametrize("call", [(1,), (3,), (5,), (0, "torch.empty(x.shape)"), (0, ON_GPU, ".cpu()")], ids=str)
def test_a_tensor_in_the_wrong_memory(check, device, call):
    kinds = wrong(check(*call))
    assert kinds and (kinds[0] == "device" or device.type == "cuda")


def test_a_decoy_in_the_host_code(check):
    assert wrong(check(8)) == ["no-launch"]


def test_flags_count(check, device):
    for_one_card = ["-gencode", "arch=compute_75,code=sm_75"]
    flags = ["--use_fast_math", *(for_one_card if device.type == "cpu" else [])]
    assert wrong(check(7, flags=flags)) == ["values"]
    if device.type == "cpu":
        assert "built only for compute capability 7.5." in check(0, flags=flags)["findings"][-1]["message"]
    elif torch.cuda.get_device_capability() != (7, 5):
        assert wrong(check(0, flags=for_one_card))
