"""A step of `make`: where there is no nvcc that matches torch, installs one from pip. Estimates use it too."""

import subprocess
import sys

import torch

from actlab.compiler import toolchain


def main() -> None:
    nvcc = toolchain.find_nvcc()
    if nvcc and (torch.version.cuda is None or toolchain.matches_torch(nvcc)):
        return
    if (requirement := toolchain.nvcc_requirement()) is None:
        return  # `actlab doctor` comes next, and says where else to get it
    print(f"Installing {requirement}", flush=True)
    # A failure is not fatal: the emulator still works, and `actlab doctor` says what is missing.
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", requirement], check=False)


if __name__ == "__main__":
    main()
