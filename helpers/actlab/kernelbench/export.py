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
from ..operators import gradients, packaged, split_product
from ..operators.operator import Operator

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


{rules}


class ModelNew(torch.nn.Module):
{model}


def get_inputs():
    return [{inputs}]


def get_init_inputs():
    return {settings}
'''

_ACTIVATION = """    def forward(self, {arguments}):
        return {name}({arguments})"""

_LEAKY_RELU = """    def __init__(self, negative_slope=0.01):
        super().__init__()
        self.negative_slope = negative_slope

    def forward(self, x):
        return leaky_relu(x, self.negative_slope)"""

_GEGLU = """    def __init__(self, approximate="none"):
        super().__init__()
        self.rule = {{"none": geglu, "tanh": geglu_tanh}}[approximate]

    def forward(self, gate, up):
        return self.rule(gate, up)"""

_SOFTMAX = """    def __init__(self, dim=-1):
        super().__init__()
        self.dim = dim

    def forward(self, x):
        return softmax(x, self.dim)"""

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

_MODELS = {"leaky_relu": _LEAKY_RELU, "geglu": _GEGLU, "softmax": _SOFTMAX, "fused_chain": _CHAIN}

# KernelBench poses the others differently: its norm is over channels, and it has no float8.
TASKS = [name for name in tasks.TASKS if name not in ("rms_norm", "cross_entropy", "swiglu_float8")]


def solution(task: tasks.Task, tensor_cores: bool) -> str:
    assert task.signature
    if task.name not in TASKS:
        raise ValueError(f"{task.name} cannot be exported: expected one of {', '.join(TASKS)}")
    files = [task.file, *["tensor_cores"] * tensor_cores]
    includes = "\n".join(f'#include "{name}.cu"' for name in files)
    source = Source.from_text("export", includes, [location.current() / "kernels"])
    namespace = f"actlab_{task.name}_{source.fingerprint[:8]}"
    cuda = re.sub(r"#line.*\n?", "", registration.with_namespace(source.text, namespace))
    imports, carried = _carried([gradients, *[split_product] * tensor_cores])
    arguments = [one.name for one in task.signature.generated]
    model = _MODELS.get(task.name, _ACTIVATION).format(
        name=task.name, arguments=", ".join(arguments), tensor_cores=_TENSOR_CORES * tensor_cores
    )
    operators = [
        one
        for name, one in vars(packaged).items()
        if isinstance(one, Operator) and re.search(rf"(?<![.\w]){name}\b", model)
    ]
    width = tasks.MODEL_WIDTH
    return _FILE.format(
        name=task.name,
        imports=imports,
        cuda=re.sub(r"\n{3,}", "\n\n", cuda).strip(),
        namespace=namespace,
        flags=[*STABLE_FLAGS, "-Xcompiler=-O1"],
        carried=carried,
        rules="\n".join(_rule(one.rule) for one in operators),
        model=model,
        inputs=", ".join(
            f"torch.rand{(tasks.MODEL_BATCH, width) if task.model else tasks.FULL_SHAPE}" for _ in arguments
        ),
        settings=[width, width, (width,)] if task.model else [],
    )


def _rule(rule: gradients.Rule) -> str:
    name = rule.name
    backward = f"with_layout(ops.{name}_backward)" + f", with_signs=ops.{name}_with_signs" * bool(rule.with_signs)
    if rule.saves_result:
        backward = f"as_it_comes(ops.{name}_backward_from_result), saves_result=True"
    return f'{name} = Rule("{name}", ops.{name}, {backward})'


def _carried(modules: list[types.ModuleType]) -> tuple[str, str]:
    """The imports of these torch-only modules, and the rest of their text."""
    imports, bodies = {"from torch.utils.cpp_extension import load_inline"}, []
    for text in map(inspect.getsource, modules):
        statements = [node for node in ast.parse(text).body if isinstance(node, ast.Import | ast.ImportFrom)]
        imports |= set(map(ast.unparse, statements))
        bodies.append("\n".join(text.splitlines()[statements[-1].end_lineno :]).strip())
    return "\n".join(sorted(imports, key=lambda line: (line.startswith("from"), line))), "\n\n\n".join(bodies)
