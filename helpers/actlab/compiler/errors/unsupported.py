"""Tells a mistake in the source from a part of CUDA that the emulator lacks."""

import functools
import re

from ...common.cpp_text import code_only
from ...common.errors import BuildError, UnsupportedError
from ...emulator.flags import INCLUDE
from ...emulator.rewrite import INLINE_PTX
from ..project import Project
from . import diagnostics

_CUDA_HEADER = re.compile(
    r"cu(da|blas|dnn|rand|sparse|fft|solver|b/|te/|tlass/|Complex|tensor)|cooperative_groups|mma\b|thrust/"
    r"|nv(rtc|tx|ml|To|functional|/)|c10/cuda/|ATen/(\w+/)*cuda/|sm_\d"
)

# Real CUDA, as opposed to a misspelling of it. Not every family is complete.
_CUDA_NAME = re.compile(
    r"""
      cuda(Event|Graph|Occupancy|Func|Launch|Texture|Array|Host|Mem|DevAttr|Ipc|Library|Logs|UserObject|Kernel)\w*
    | cuda(Device|Stream|Error|Malloc|Free|Get|Set|Create|Destroy|Import|External|Signal|Wait|Thread|Ctx)[A-Z3]\w*
    | cuda(Dev(Sm)?Resource|(Execution|Green)Ctx)\w+
    | cuda(ChooseDevice|InitDevice|MipmappedArray\w+|PointerGetAttributes|(Driver|Runtime)GetVersion)
    | cu(blas|dnn|rand|sparse|fft|solver)\w* | cub | thrust | nvcuda | wmma | cooperative_groups | tex[123]D\w*
    | __(match|reduce)_\w+_sync | __activemask | __pipeline_\w+ | __cvta_\w+ | __nv_\w+ | __nanosleep | __managed__
    | __(byte_perm|brev|funnelshift|dp4a|dp2a|mul24|umul24|sincosf|ldlu|ldcv|stwb|v[a-z]+[24]|vi[abm])\w*
    | __(barrier_sync\w*|brkpt|fmaf_ieee_r.|fns|is[A-Z]\w+|mul(64)?hi|pm\d|prof_trigger|u?r?hadd|u?sad|uni_sync)
    | cyl_bessel_i[01]f? | fdivide | h2?tanh_approx | (u|ll|ull)(min|max) | r?norm[34]df? | rnormf? | r(cbrt|hypot)f?
    | syncthreads_(and|count|or)
    | __[fd](add|sub|mul|div|ma|maf|rcp|sqrt)_r[nzud] | __\w+_as_\w+ | __[a-z]+\d*2[a-z]+\d*(_r[nzud])?
    | __h[a-z]+2?(_\w+)? | h2?(sin|cos|tanh|exp2|exp10|log2|log10|rsqrt|floor|ceil|rint|trunc)
    | (erf|erfc|normcdf)invf? | erfcxf? | (sin|cos|sincos)pif? | clock64 | atomic\w+_(block|system)
    | (make_)?(u?(char|short|long|longlong)[1-4]|double[13]|float1|u?int1) | CUDART_\w+
    | getCurrentCUDA(Blas|Sparse|Solver)\w+ | getStreamFromExternal | CUDAEvent | CUDACachingAllocator | gpuAtomic\w+
    """,
    re.VERBOSE,
)


def explain_emulator_failure(project: Project, error: BuildError) -> BuildError:
    """`error` itself, or an UnsupportedError that names what the emulator lacks."""
    feature = _missing_header(project) or _missing_name(error)
    if feature is None:
        return error
    return UnsupportedError(
        f"{project.name} needs a GPU: the emulator lacks {feature}", error.log, is_the_compilers=True
    )


def _missing_header(project: Project) -> str | None:
    missing = (name for name in sorted(project.headers) if _CUDA_HEADER.match(name) and not (INCLUDE / name).is_file())
    return next((f"<{name}>" for name in missing), None)


def _missing_name(error: BuildError) -> str | None:
    """The name that the first error is about, whatever it says of it, if CUDA has that name and the emulator not."""
    quoted = re.search(r"'(?:\w*::)*(\w+)'", diagnostics.first_error(error.log))
    name = quoted[1] if quoted else ""
    if name == INLINE_PTX:
        return "inline PTX"
    return name if is_of_cuda(name) and name not in emulated_names() else None


def is_of_cuda(name: str) -> bool:
    return bool(_CUDA_NAME.fullmatch(name))


@functools.cache
def emulated_names() -> set[str]:
    return {name for header in INCLUDE.rglob("*.h") for name in re.findall(r"\w+", code_only(header.read_text()))}
