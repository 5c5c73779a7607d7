"""The documented recipe, followed in a process that cannot import actlab."""

import re
import shutil

from actlab.compiler import loader, recipes
from actlab.compiler.project import Kind, Project, Target
from actlab.compiler.source import Source, digest
from fork_server import forked_python
from support import ROOT, environment, write_files_of

PAGE = "docs/your_kernel.md"
AFTERWARDS = """
MyGate.apply(gate, up, 1.0).sum().backward()
torch.testing.assert_close(up.grad, torch.nn.functional.silu(gate).sum(0))
print("trained")
"""


def test_the_recipe(tmp_path, device):
    write_files_of(PAGE, tmp_path)
    shutil.copytree(ROOT / "kernels", tmp_path, ignore=shutil.ignore_patterns("*.cu"), dirs_exist_ok=True)
    (recipe,) = re.findall(r"```py\n(.*?)```", (ROOT / PAGE).read_text("utf-8"), re.DOTALL)
    if device.type == "cpu":  # the emulator's build of the same file takes the place of nvcc's
        project = Project(Kind.SOLUTION, (Source.from_file(tmp_path / "my_gate.cu"),), nvcc_flags=("-DUSE_CUDA",))
        runtime, library = (
            loader.emulator_runtime()._library._name,
            loader._library(project, Target.EMULATOR, digest(project, recipes.tools(Target.EMULATOR))),
        )
        loading = "import ctypes; ctypes.CDLL('libtorch_cpu.so', ctypes.RTLD_GLOBAL); "  # which the runtime calls
        loading += f"ctypes.CDLL({runtime!r}, ctypes.RTLD_GLOBAL); ctypes.CDLL({str(library)!r})"
        recipe = re.sub(r"^load\(.*", loading, recipe, flags=re.MULTILINE).replace('"cuda"', '"cpu"')
    without_actlab = "import sys; sys.modules['actlab'] = None\n"
    done = forked_python(without_actlab + recipe + AFTERWARDS, environment(TORCH_EXTENSIONS_DIR=tmp_path), tmp_path)
    assert done.stdout == "trained\n", done.stderr
