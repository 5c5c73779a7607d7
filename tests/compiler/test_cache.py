"""Builds that never strand anyone."""

import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch

import actlab
from actlab.compiler import cache, loader, toolchain
from actlab.compiler.project import Target, of_source
from actlab.compiler.source import Source
from support import environment, write_scaling_file

LOAD = "import sys, actlab, torch; print(actlab.load(sys.argv[1]).scale(torch.ones(2)).tolist())"


@pytest.fixture
def file(tmp_path):
    return write_scaling_file(tmp_path / "mine.cu")


@pytest.fixture
def root(tmp_path, without_gpu):
    """A cache that holds only what all kernels share, which would take each test ten seconds to build."""
    actlab.load(write_scaling_file(tmp_path / "warm.cu", f"/* {tmp_path} */ 1.0f"))
    for shared in [*cache.folder().glob("build-*/prelude.h.gch"), *cache.folder().glob("build-*/runtime.cpp")]:
        shutil.copytree(shared.parent, tmp_path / "cache" / shared.parent.name, copy_function=os.symlink)
    return tmp_path / "cache"


def start_loading(file, root, before=None, code=LOAD):
    variables = environment(ACTLAB_CACHE_DIR=root)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [sys.executable, "-c", code, file]
    return subprocess.Popen(command, env=variables, text=True, start_new_session=True, preexec_fn=before, **pipes)


def assert_loads(process):
    output, errors = process.communicate(timeout=300)
    assert output == "[2.0, 2.0]\n", errors


def own_builds(root):
    return list(root.glob("build-*/device0.cpp"))


def wait_for_the_compiler(process, root):
    while not any(source.with_name("build.ninja").exists() for source in own_builds(root)):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    time.sleep(0.1)


@pytest.mark.slow
def test_after_a_killed_build_the_next_one_works(file, root):
    process = start_loading(file, root)
    wait_for_the_compiler(process, root)
    process.kill()  # its compiler lives on, as after a restart of the notebook's kernel
    process.wait()
    assert not own_builds(root)[0].with_name("manifest.json").exists()
    assert_loads(start_loading(file, root))


@pytest.mark.slow
def test_after_an_interrupt_the_same_process_builds_again(file, root):
    code = f"import sys, actlab\ntry: actlab.load(sys.argv[1])\nexcept KeyboardInterrupt: {LOAD}"
    process = start_loading(file, root, lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), code)
    wait_for_the_compiler(process, root)
    os.killpg(process.pid, signal.SIGINT)
    assert_loads(process)


@pytest.mark.slow
def test_four_processes_share_one_cold_cache(file, tmp_path, without_gpu):
    for process in [start_loading(file, tmp_path / "cold") for _ in range(4)]:
        assert_loads(process)
    assert len(own_builds(tmp_path / "cold")) == 1


@pytest.mark.slow
def test_a_truncated_library_is_built_again(file, root):
    assert_loads(start_loading(file, root))
    (library,) = own_builds(root)[0].parent.glob("*.so")
    library.write_bytes(library.read_bytes()[:5000])
    assert_loads(start_loading(file, root))


@pytest.mark.slow
def test_a_read_only_cache_is_read_and_left_alone(file, root):
    def obey_permissions():
        ctypes.CDLL(None).prctl(24, 1)  # root gives up CAP_DAC_OVERRIDE; for anyone else this does nothing

    root.chmod(0o555)
    assert_loads(start_loading(file, root, obey_permissions))
    assert not own_builds(root) and not (root / "locks").exists()


def test_another_torch_compiler_or_card_gets_a_build_of_its_own(monkeypatch, tmp_path):
    keys = []
    monkeypatch.setattr(loader, "_loaded", {})
    monkeypatch.setattr(loader, "_library", lambda project, target, key: keys.append(key) or tmp_path / "none")
    monkeypatch.setattr(loader, "_load", lambda project, path: loader.Loaded({}))
    changes = [
        (toolchain, "architecture_flags", lambda: ["-arch=sm_90"]),
        (toolchain, "architecture_flags", lambda: ["-arch=sm_75"]),
        (toolchain, "require_nvcc", lambda: toolchain.Compiler(("nvcc",), "V12.8.0")),
        (toolchain, "host_compiler", lambda: toolchain.Compiler(("g++",), "g++ 99.0.0")),
        (torch, "__version__", "9.9.9"),
    ]
    monkeypatch.setattr(toolchain, "require_nvcc", lambda: toolchain.Compiler(("nvcc",), "V13.0.0"))
    for change in changes:
        monkeypatch.setattr(*change)
        for _ in range(2):
            loader.build(of_source(Source.from_text("a.cu", "Tensor x;")), Target.GPU)
    assert len(keys) == len(set(keys)) == len(changes)


def test_the_least_recently_used_builds_go_and_nothing_else(tmp_path, monkeypatch):
    def make(folder):
        (folder / "product").write_bytes(bytes(1000))
        return folder / "product"

    def fail(folder):
        raise RuntimeError(make(folder))

    monkeypatch.setenv("ACTLAB_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "SIZE_LIMIT", 3500)
    (tmp_path / "build-mine").mkdir()
    keys = [f"{number:x}" * 16 for number in range(8)]
    for age, key in enumerate(keys):
        with contextlib.suppress(RuntimeError):
            cache.get(key, fail if age in (2, 3) else make)
        os.utime(tmp_path / f"build-{key}", (age, age))
        cache.find(keys[0])
    assert [key for key in keys if cache.find(key)] == [keys[0], *keys[-2:]]
    assert cache.size(tmp_path) <= 3500
    assert (tmp_path / "build-mine").is_dir()


@pytest.mark.parametrize("place", [0, 500_000, 999_999])
def test_one_changed_byte_anywhere_in_a_large_product_is_seen(place, tmp_path, monkeypatch):
    def make(folder):
        (folder / "large").write_bytes(bytes(1_000_000))
        return folder / "large"

    monkeypatch.setenv("ACTLAB_CACHE_DIR", str(tmp_path))
    product = cache.get("0" * 16, make)
    assert cache.find("0" * 16) == product
    product.write_bytes(bytes(place) + b"\1" + bytes(999_999 - place))
    assert cache.find("0" * 16) is None
