"""Where the kernels and the lessons are."""

from pathlib import Path

_HERE = Path(__file__).resolve().parent

# A wheel carries the course in this folder; in a checkout it lies beside helpers/.
IS_INSTALLED = (_HERE / "kernels").is_dir()
PACKAGED = _HERE if IS_INSTALLED else _HERE.parents[2]
BEFORE_RENEWAL = "before-renewal"  # in a copy: its CUDA sources as they were before its headers were renewed


def current() -> Path:
    """The copy of the course that the working directory is in, else the packaged one."""
    return _copy_around(Path.cwd()) or PACKAGED


def headers_for(file: Path) -> Path:
    """Those of the copy that it lies in, else of the current one."""
    return (_copy_around(file.parent) or current()) / "kernels"


def _copy_around(folder: Path) -> Path | None:
    return next((one for one in (folder, *folder.parents) if (one / "kernels/packs.cuh").is_file()), None)


def kernel_file(name_or_path: str | Path) -> Path:
    """The file meant by a name such as "relu" or "elementwise.cuh", or by a path."""
    kernels = current() / "kernels"
    path = Path(name_or_path).expanduser()
    is_bare_name = isinstance(name_or_path, str) and path.name == name_or_path
    if is_bare_name and not path.suffix:
        path = kernels / f"{name_or_path}.cu"
        if not path.is_file():
            names = ", ".join(sorted(file.stem for file in kernels.glob("*.cu")))
            moved = sorted(kernels.parent.glob(f"{BEFORE_RENEWAL}*/kernels"))
            where = "".join(f", such as {one / path.name}" for one in moved if (one / path.name).is_file())
            raise FileNotFoundError(f"no kernel is named {name_or_path!r}: give one of {names}, or a path{where}")
    elif is_bare_name and not path.is_file() and (kernels / path).is_file():
        path = kernels / path
    if not path.is_file():
        raise FileNotFoundError(f"{name_or_path} is not a file")
    return path.resolve()
