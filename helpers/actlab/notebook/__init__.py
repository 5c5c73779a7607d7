"""What the lessons use besides actlab's main names."""

from .excerpts import ptx
from .exercises import exercise
from .figures import new_figure, save_figures

__all__ = ["exercise", "new_figure", "ptx", "save_figures"]
