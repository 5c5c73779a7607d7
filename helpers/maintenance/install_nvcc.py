"""A step of `make`: where there is a GPU and no nvcc that matches torch, installs one from pip."""

import shutil
import subprocess
import sys

import torch

from actlab.compiler import toolchain


def main() -> None:
    nvcc = toolchain.find_nvcc()
    if not shutil.which("nvidia-smi") or torch.version.cuda is None or (nvcc and toolchain.matches_torch(nvcc)):
        return
    if (requirement := toolchain.nvcc_requirement()) is None:
        return  # `actlab doctor` comes next, and says where else to get it
    print(f"Installing nvcc for CUDA {torch.version.cuda}", flush=True)
    # A failure is not fatal: the emulator still works, and `actlab doctor` says what is missing.
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", requirement], check=False)


if __name__ == "__main__":
    main()
