"""Migrates programs that release fce2866 exported, which name a learner's operator by a digest of all that it included.

So the source is put together again with that release's kernel files, and described as that release did it.
"""

import functools
import json
from pathlib import Path

from ..compiler.extension import Extension
from ..compiler.source import Header, Source, digest
from ..course import releases
from .names import Fake


def namespace(extension: Extension, name: str, fake: Fake | None) -> str:
    described = _Described(_project_text(extension.project.all_sources[-1]))
    return f"actlab_{digest(described, extension.checked, name, fake and fake.behaviour)}"


class _Described(str):
    def __repr__(self) -> str:
        return self


@functools.lru_cache(maxsize=4)
def _project_text(source: Source) -> str:
    texts = {Path(name).name: text for name, text in source.files.items()}
    headers = {name: text for name, text in source.files.items() if releases.is_a_header(name)}
    is_unedited = all(releases.is_the_courses_code(*header) for header in headers.items())
    if is_unedited and any(name.startswith("detail/") for name in headers):
        texts |= {
            name: text
            for name, text in _released_files().items()
            if name.endswith(".cuh") or releases.has_shipped(name, texts.get(name, ""))
        }

    def find(spelled: str, _: Header | None) -> Header | None:
        name = Path(spelled).name
        return Header(Path(name), name, texts[name]) if name in texts else None

    is_as_it_was = texts == source.files
    then = source if is_as_it_was else Source.with_headers(source.name, texts[source.name], find)
    return (
        f"Project(sources=(Source(name={then.name!r}, text={then.text!r}, files={then.files!r}),), "
        "host_sources=(), host_flags=(), nvcc_flags=(), link_flags=(), keeps_namespace=False)"
    )


@functools.cache
def _released_files() -> dict[str, str]:
    files: dict[str, str] = json.loads(Path(__file__).with_name("fce2866_kernels.json").read_bytes())
    return files
