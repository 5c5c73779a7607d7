"""How a host compiler is told to build for the emulator."""

import platform
import re
from pathlib import Path

from . import card

INCLUDE = Path(__file__).with_name("include")
RUNTIME = Path(__file__).with_name("runtime")

# Functions of PyTorch's C interface that need a GPU or hide an allocation,
# and their shims in runtime/torch_shims.h.
_SHIMS = {
    "aoti_torch_get_current_cuda_stream": "emulator_current_stream",
    "aoti_torch_empty_strided": "emulator_empty_strided",
    "aoti_torch_create_device_guard": "emulator_create_guard",
    "aoti_torch_delete_device_guard": "emulator_delete_guard",
    "torch_c10_cuda_check_msg": "emulator_no_error",
    "torch_c10_cuda_free_error_msg": "emulator_free_message",
}

# What the assembler's macros in conversions.h need.
_FOR_CONVERSIONS = {
    "x86_64": ["-fsanitize=float-cast-overflow", "-mno-red-zone", "-ffixed-r11", "-ffixed-xmm15"],
    "aarch64": ["-ffixed-x15"],
}

# Fortified _longjmp refuses to jump between stacks.
RUNTIME_FLAGS = ["-O2", "-std=c++17", "-fvisibility=hidden", "-U_FORTIFY_SOURCE", f"-I{INCLUDE}", *card.DEFINES]

# Device code has no use for PyTorch's 16-bit types or for std::cyl_bessel_j and its kin, which double a build's time.
FOR_KERNELS_ALONE = ["-DEMULATOR_KERNELS_ALONE", "-D_GLIBCXX_BITS_SPECFUN_H"]

# So that malloc and new in a kernel give the GPU's memory: see runtime/program.h.
_ALLOCATORS = ["malloc", "_Znwm", "_Znam", "free", "_ZdlPv", "_ZdlPvm", "_ZdaPv", "_ZdaPvm"]
PROGRAM_LINK_FLAGS = [*(f"-Wl,--wrap={name}" for name in _ALLOCATORS), "-Wl,--version-script=exports"]
# The runtime would otherwise call the program's instances of the standard templates, whose hooks call the runtime.
PROGRAM_FILES = {"exports": "{ local: *; };"}


def compile_flags(*, clang: bool, version: int) -> list[str]:
    flags = [f"-I{INCLUDE}", "-fvisibility=hidden", "-U_FORTIFY_SOURCE", *card.DEFINES]
    # CUDA code casts float* to float4* and lets int wrap, and a GPU takes both literally.
    flags += ["-fno-strict-aliasing", "-fwrapv", "-fno-math-errno", "-fstack-protector-strong"]
    # As on x86. For Arm a compiler may fuse a * b + c, and char has no sign.
    flags += ["-ffp-contract=off", "-fsigned-char"]
    machine = platform.machine()
    if machine != "x86_64":
        flags.append("-fsanitize=integer-divide-by-zero")  # only x86 traps by itself
    flags += [f"-D{name}={shim}" for name, shim in _SHIMS.items()]
    flags.append("-gdwarf-4")  # with version 5, addr2line names the wrong file for a function that calls no header's
    if not clang:
        flags.append("-ftrack-macro-expansion=0")  # an error inside a macro points at its use
    # Optimised only so far that each access in the source stays one access of the same width.
    if clang:
        return [
            *flags,
            "-fsanitize=thread",
            "-fno-strict-float-cast-overflow",
            "-O0",
            "-gline-tables-only",
            "-mllvm",
            "-tsan-distinguish-volatile",
            "-mllvm",
            "-tsan-instrument-read-before-write",
        ]
    flags.append("-fnon-call-exceptions")  # lets the runtime throw from a division by zero in host code
    flags += _FOR_CONVERSIONS.get(machine, [])
    if version >= 12:
        flags.append("-ftrivial-auto-var-init=pattern")  # a variable without a value would often hold 0, by luck
    flags.append("--param=tsan-distinguish-volatile=1")
    return [*flags, "-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0", "-Og", "-g1", "-fno-plt"]


def checks_for(own_code: str, *, clang: bool) -> list[str]:
    """Those of undefined_hooks.h. They add half to the time of a formula's build, which indexes and shifts nothing."""
    can_fail = re.search(r"\[|->|(?<!<)<<(?!<)|>>|__global__", own_code)
    return ["-fsanitize=alignment,bounds,object-size,shift-exponent"] if can_fail and not clang else []


def libraries_for_kernels(*, clang: bool) -> list[str]:
    """Device code needs little of the C++ library, which the runtime has loaded. Linking it is a fifth of a build."""
    return [] if clang else ["-nodefaultlibs", "-lm", "-lc", "-lgcc"]


def link_flags(*, clang: bool) -> list[str]:
    return ["-Wl,--wrap=__stack_chk_fail", *(["-Wl,--wrap=memcpy"] if clang else [])]
