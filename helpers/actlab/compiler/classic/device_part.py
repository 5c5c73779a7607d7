"""A source without its host code, which nvcc reads in a second, where PyTorch's headers would take it a minute."""

import re
from collections.abc import Iterable, Iterator

from ...common.cpp_text import apply_edits, code_only, head_start, partner, without_directives

_OF_PYTORCH = re.compile(r"^[ \t]*#[ \t]*include\s*[<\"](?:torch|ATen|c10|pybind11)/.*", re.MULTILINE)
_USES_PYTORCH = re.compile(r"\b(?:torch|at|c10|py|pybind11)\s*::|\b(?:TORCH|AT|C10|PYBIND11)_\w+|\bTensor\b")
_FOR_THE_DEVICE = re.compile(r"\b__(?:global|device)__\b")
_KERNEL = re.compile(r"__global__[^{;]*?\b(\w+)\s*\((?:[^(){;]|\([^()]*\))*\)\s*\{")
_ONLY_IN_KERNELS = re.compile(r"\b(?:__shared__|threadIdx|blockIdx|atomic[A-Z]\w*\s*\(|__[a-z]\w*\s*\()")
# What PyTorch's headers would have brought.
_USUAL = ["cfloat", "cmath", "cstdint", "cstdio", "algorithm", "limits"]
_FOR_16_BITS = ["cuda_fp16.h", "cuda_bf16.h"]  # a third of nvcc's time


def device_part(text: str, instances: Iterable[str]) -> str | None:
    """None if nvcc has to see the host code too. `instances` are the demangled functions of an emulator's build."""
    code = without_directives(code_only(text))
    dropped = list(_host_code(code))
    host = "".join(code[start:end] for start, end in dropped)
    device_only = re.findall(r"(?<!__host__ )__device__(?!\s+__host__)[^;{(=]*?(\w+)\s*[(\[]", code)
    if _ONLY_IN_KERNELS.search(host) or any(re.search(rf"\b{name}\b", host) for name in device_only):
        return None
    kernel_names = _KERNEL.findall(code)
    launched = set(re.findall(r"(\w+)\s*(?:<[^;{}()]*>\s*)?<<<", host)) - set(kernel_names)
    if any(re.search(rf"\b{name}\s*\(", code) for name in launched):  # a function without __global__
        return None
    text = apply_edits(text, [(start, end, "") for start, end in dropped])
    kernels = "|".join(kernel_names) or "(?!)"
    used = {found[1] for name in instances if (found := re.match(rf"void ((?:\w+::)*(?:{kernels})<.*>)\(", name))}
    uses = [f"(void*){name}" for name in sorted(used) if "c10::" not in name]
    part = f"{_OF_PYTORCH.sub('', text)}\nvoid* actlab_instances[] = {{{', '.join([*uses, 'nullptr'])}}};\n"
    headers = [*(_FOR_16_BITS if re.search("half|bfloat", part) else []), *_USUAL]
    return "".join(f"#include <{name}>\n" for name in headers) + part


def uses_pytorch(code: str) -> bool:
    return bool(_USES_PYTORCH.search(code))


def _host_code(code: str) -> Iterator[tuple[int, int]]:
    """Top-level definitions and declarations that use PyTorch, and are not for the device."""
    position = 0
    while found := re.compile(r"[{;]").search(code, position):
        start, place = max(position, head_start(code, found.start())), found.start()
        head = code[start:place]
        is_a_scope = found[0] == "{" and re.search(r"\bnamespace\b[\w:\s]*$|\bextern\s*$", head)
        end = place if found[0] == ";" or is_a_scope else partner(code, place) or len(code)
        position = end + 1
        if not is_a_scope and not _FOR_THE_DEVICE.search(code, start, end) and _USES_PYTORCH.search(code, start, end):
            yield start + len(head) - len(head.lstrip()), position
