"""The course from a wheel built from the sdist, with the checkout out of reach."""

import os
import subprocess
import sys
import sysconfig
import venv

import pytest

from actlab.compiler.toolchain import find_ninja
from support import ROOT


@pytest.mark.slow
def test_the_wheel_alone_serves_a_learner(tmp_path):
    def run(*command, cwd=tmp_path):
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT)
    venv.create(tmp_path / "env", with_pip=True)
    python, command = tmp_path / "env/bin/python", tmp_path / "env/bin/actlab"
    run(python, "-m", "pip", "install", "--no-deps", *tmp_path.glob("*.whl"))
    # torch and the rest are borrowed. A folder named in a .pth file has its own .pth files ignored,
    # and with them the editable checkout.
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (tmp_path / "env/bin/ninja").symlink_to(find_ninja())
    assert str(ROOT / "helpers") not in run(python, "-c", "import sys, actlab; print(actlab.__file__, sys.path)")

    run(command, "lab", "course", "--copy-only")
    assert " passed" in run(python, "-m", "pytest", "--nbval", "notebooks/03_selu.ipynb", cwd=tmp_path / "course")
    kernel = tmp_path / "course/kernels/relu.cu"
    kernel.write_text(kernel.read_text().replace("? 0.0f :", "? 7.0f :"))
    run(command, "lab", "course", "--copy-only")
    code = "import actlab, torch; print(actlab.load('relu').relu_naive(-torch.ones(1)).item())"
    assert run(python, "-c", code, cwd=tmp_path / "course/notebooks") == "7.0\n"
    assert run(python, "-c", code) == "0.0\n"

    run(command, "plots", "--out", "figures", "--format", "svg")
    assert (tmp_path / "figures/swish_forward_float32_speedup.svg").is_file()
    run(command, "export", "swish", "--out", "swish.py")
    assert "swish.py against swish: right" in run(command, "check", "swish.py", "--task", "swish")
