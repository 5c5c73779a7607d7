import gc
import os
import shutil
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

import fork_server

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # for the worker processes, which have a core each
    # Else glibc hands each large tensor back to the system, which then clears its pages for the next.
    limits = f"glibc.malloc.mmap_threshold={256 << 20}:glibc.malloc.trim_threshold={512 << 20}"
    os.environ.setdefault("GLIBC_TUNABLES", limits)
    gc.set_threshold(fork_server.GC_THRESHOLD)
    config.pluginmanager.register(ForkedKernels())


class ForkedKernels:
    """A plugin, since the hooks of this file do not reach the lessons."""

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item):
        if item.path.suffix != ".ipynb" or not item.config.option.nbval_current_env:
            return (yield)
        with mock.patch("jupyter_client.provisioning.local_provisioner.launch_kernel", fork_server.launch_kernel):
            return (yield)

    def pytest_unconfigure(self):
        fork_server.close()


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def pytest_collection_finish():
    gc.freeze()  # the modules stay, and every full collection would visit them again


def pytest_sessionfinish():
    gc.freeze()  # at exit, each IPython shell of the tests starts a full collection


def pytest_runtest_setup(item):
    from actlab.compiler import toolchain  # not at the top: the workers would wait while xdist's own process imports it

    if item.get_closest_marker("gpu") and toolchain.device().type != "cuda":
        pytest.skip("needs a GPU")
    if item.get_closest_marker("nvcc") and not toolchain.find_nvcc():
        pytest.skip("needs nvcc")


@pytest.fixture(autouse=True, scope="session")
def no_card_of_the_users(tmp_path_factory):
    os.environ.pop("ACTLAB_CARD", None)
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("data"))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    import torch

    torch.manual_seed(0)
    yield torch.device(request.param)
    if request.param == "cuda":
        torch.cuda.empty_cache()


@pytest.fixture
def without_gpu(monkeypatch):
    monkeypatch.setenv("ACTLAB_DEVICE", "cpu")


@pytest.fixture
def without_nvcc(monkeypatch, without_gpu):
    """It is asked about every check and every failed build, and takes seconds to answer."""
    monkeypatch.setattr("actlab.compiler.toolchain.find_nvcc", lambda: None)


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 1300, "height": 1000})
        page.set_default_timeout(120_000)
        yield page
        browser.close()
