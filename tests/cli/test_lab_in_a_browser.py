"""JupyterLab as `make lab` starts it, driven in Chromium."""

import re
import shutil
import subprocess
import sys
import time
import urllib.error
import urllib.request

import pytest

from lessons import exercises
from support import environment

pytestmark = pytest.mark.slow
MINUTES = 60_000


@pytest.fixture
def address(tmp_path):
    """The page that JupyterLab would open, on a copy of the course and with settings of its own."""
    private = {name: tmp_path / name for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")}
    command = [sys.executable, "-m", "actlab", "lab", tmp_path / "course", "--no-browser"]
    log = tmp_path / "lab.log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, env=environment(**private), stdout=output, stderr=output) as server,
    ):
        try:
            while not (found := re.search(r"http://127\.0\.0\.1:\d+/\S*token=\w+", log.read_text())):
                assert server.poll() is None, log.read_text()
                time.sleep(0.2)
            yield found[0]
        finally:
            server.terminate()


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 1300, "height": 1000})
        page.set_default_timeout(2 * MINUTES)
        yield page
        browser.close()


def test_a_learner_runs_lesson_1_and_solves_an_exercise(address, page):
    page.goto(address)
    page.get_by_role("heading", name="0. Start here").wait_for()
    page.get_by_text("| Idle").wait_for()
    assert page.locator(".jp-Dialog, .Toastify__toast").count() == 0
    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            address.partition("/lab")[0] + "/api/contents"
        )

    page.locator(".jp-DirListing-item", has_text="01_relu.ipynb").dblclick()
    page.get_by_role("heading", name="1. ReLU").wait_for()
    page.get_by_text("| Idle").wait_for()
    notebook = page.locator(".jp-NotebookPanel:not(.lm-mod-hidden)")
    for menu, item in [("Edit", "Clear Outputs of All Cells"), ("Run", "Run All Cells")]:
        page.get_by_role("menuitem", name=menu, exact=True).click()
        page.locator(".lm-Menu-itemLabel").get_by_text(item, exact=True).click()
    notebook.get_by_text("y[64] was never written").wait_for(timeout=10 * MINUTES)
    assert notebook.locator('[data-mime-type="application/vnd.jupyter.stderr"]').count() == 0

    relu6 = next(one for one in exercises() if one.name == "01-relu6")
    editor = notebook.locator(".jp-CodeCell .cm-content", has_text="relu6_kernel")
    editor.click()
    page.keyboard.press("Control+a")
    page.keyboard.insert_text(relu6.solution)
    page.keyboard.press("Shift+Enter")
    page.keyboard.press("Shift+Enter")
    notebook.get_by_text("It matches the reference on every input tried.").wait_for(timeout=5 * MINUTES)
