"""What the lessons use besides actlab's main names."""

from ..timing.product_variants import TF32, BFloat16, SplitOnce
from .assembly import ptx
from .exercises import exercise
from .figures import new_figure, save_figures, slider
from .sanitizer import compute_sanitizer

__all__ = [
    "TF32",
    "BFloat16",
    "SplitOnce",
    "compute_sanitizer",
    "exercise",
    "new_figure",
    "ptx",
    "save_figures",
    "slider",
]
