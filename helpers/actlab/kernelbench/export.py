"""A task's tuned kernel as a self-contained KernelBench solution."""

import ast
import inspect
import re
import types

from .. import tasks
from ..compiler import registration
from ..compiler.source import Source
from ..compiler.torch_paths import STABLE_FLAGS
from ..course import location
from ..operators import gradients, split_product

_FILE = '''"""{name} as a hand-written CUDA kernel. It needs torch 2.10 or later, ninja and nvcc.

Written by `actlab export`.
"""

{imports}

CUDA_SOURCE = r"""
{cuda}
"""

ops = torch.ops.{namespace}
if not hasattr(ops, "{name}"):  # registering it twice would abort the process
    load_inline(
        name="{namespace}",
        cpp_sources="",
        cuda_sources=CUDA_SOURCE,
        extra_cuda_cflags={flags},
        is_python_module=False,
        no_implicit_headers=True,
    )


{carried}


{name} = Rule(
    "{name}", ops.{name}, with_layout(ops.{name}_backward), with_signs=getattr(ops, "{name}_with_signs", None)
)


class ModelNew(torch.nn.Module):
{model}


def get_inputs():
    return [torch.rand{shape}]


def get_init_inputs():
    return {settings}
'''

_ACTIVATION = """    def forward(self, x):
        return {name}(x)"""

_WITH_SETTINGS = """    def __init__(self, {settings}):
        super().__init__()
        self.settings = ({names},)

    def forward(self, x):
        return {name}(x, *self.settings)"""

_CHAIN = """    def __init__(self, in_features, out_features, add_value_shape):
        super().__init__()
        self.matmul = torch.nn.Linear(in_features, out_features)
        self.add_value = torch.nn.Parameter(torch.randn(add_value_shape))

    def forward(self, x):{tensor_cores}
        return fused_chain(self.matmul(x), self.add_value)"""

_TENSOR_CORES = """
        weight = self.matmul.weight
        is_float32 = x.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cuda")
        fits = x.numel() > 0 and x.shape[-1] == weight.shape[1]
        if is_float32 and fits and not torch.is_grad_enabled() and is_faster(x, weight):
            return linear(ops, x, weight, self.matmul.bias, self.add_value)"""


def solution(task: tasks.Task, tensor_cores: bool) -> str:
    files = [task.name, *["tensor_cores"] * tensor_cores]
    includes = "\n".join(f'#include "{name}.cu"' for name in files)
    source = Source.from_text("export", includes, [location.current() / "kernels"])
    namespace = f"actlab_{task.name}_{source.fingerprint[:8]}"
    cuda = re.sub(r"#line.*\n?", "", registration.with_namespace(source.text, namespace))
    imports, carried = _carried([gradients, *[split_product] * tensor_cores])
    names = list(dict(task.other_settings))
    settings = [f"{name}={inspect.signature(task.reference).parameters[name].default!r}" for name in names]
    model = _CHAIN if task.model else _WITH_SETTINGS if names else _ACTIVATION
    width = tasks.MODEL_WIDTH
    return _FILE.format(
        name=task.name,
        imports=imports,
        cuda=re.sub(r"\n{3,}", "\n\n", cuda).strip(),
        namespace=namespace,
        flags=[*STABLE_FLAGS, "-Xcompiler=-O1"],
        carried=carried,
        model=model.format(
            name=task.name,
            names=", ".join(names),
            settings=", ".join(settings),
            tensor_cores=_TENSOR_CORES * tensor_cores,
        ),
        shape=(tasks.MODEL_BATCH, width) if task.model else tasks.FULL_SHAPE,
        settings=[width, width, (width,)] if task.model else [],
    )


def _carried(modules: list[types.ModuleType]) -> tuple[str, str]:
    """The imports of these torch-only modules, and the rest of their text."""
    imports, bodies = {"from torch.utils.cpp_extension import load_inline"}, []
    for text in map(inspect.getsource, modules):
        statements = [node for node in ast.parse(text).body if isinstance(node, ast.Import | ast.ImportFrom)]
        imports |= set(map(ast.unparse, statements))
        bodies.append("\n".join(text.splitlines()[statements[-1].end_lineno :]).strip())
    return "\n".join(sorted(imports, key=lambda line: (line.startswith("from"), line))), "\n\n\n".join(bodies)
