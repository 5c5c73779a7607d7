"""JupyterLab as `make lab` starts it, driven in Chromium."""

import re
import subprocess
import sys
import time
import urllib.error
import urllib.request

import nbformat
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


def open_file(page, address, path):
    """The file's panel, alone in the window, with its kernel ready if it has one."""
    page.goto(address.replace("notebooks/00_start.ipynb?", f"{path}?reset&"))
    panel = page.locator(".jp-Document:not(.lm-mod-hidden)")
    panel.wait_for()
    if path.endswith(".ipynb"):
        page.get_by_text("| Idle").wait_for()
    return panel


def choose(page, menu, item):
    page.get_by_role("menuitem", name=menu, exact=True).click()
    page.locator(".lm-Menu-itemLabel").get_by_text(item, exact=True).click()


def write_notebook(path, *sources):
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), path)


def retype(page, editor, text):
    editor.click()
    page.keyboard.press("Control+a")
    page.keyboard.insert_text(text)


def commented(page, line):
    line.click()
    page.keyboard.press("Control+/")
    return line.inner_text().strip()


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
    notebook = page.locator(".jp-NotebookPanel").last
    choose(page, "Edit", "Clear Outputs of All Cells")
    choose(page, "Run", "Run All Cells")
    notebook.get_by_text("y[0] was never written").wait_for(timeout=10 * MINUTES)
    assert notebook.locator('[data-mime-type="application/vnd.jupyter.stderr"]').count() == 0

    relu6 = next(one for one in exercises() if one.name == "01-relu6")
    retype(page, notebook.locator(".jp-CodeCell .cm-content", has_text="// your turn").first, relu6.solution)
    page.keyboard.press("Shift+Enter")
    page.keyboard.press("Shift+Enter")
    notebook.get_by_text("It matches the reference on every input tried").wait_for(timeout=5 * MINUTES)


def test_cuda_is_edited_as_cpp(address, page, tmp_path):
    write_notebook(tmp_path / "course/mine.ipynb", "%%cuda\nconst float a = 1;", "b = 2")
    notebook = open_file(page, address, "mine.ipynb")
    cuda, python = notebook.locator(".jp-CodeCell .cm-content").all()
    cuda.locator("span", has_text="const").wait_for()  # no word of Python's
    assert commented(page, cuda.locator(".cm-line").last) == "// const float a = 1;"
    assert commented(page, python.locator(".cm-line").last) == "# b = 2"

    retype(page, python, "%%cuda\nstruct B {};")
    python.locator("span", has_text="struct").wait_for()
    retype(page, python, "def b(): pass")
    python.locator("span", has_text="pass").wait_for()
    assert commented(page, python.locator(".cm-line")) == "# def b(): pass"

    for name in ("relu.cu", "chain.cuh"):
        line = open_file(page, address, f"kernels/{name}").locator(".cm-line", has_text="return").first
        line.locator("span", has_text="return").wait_for()
        assert commented(page, line).startswith("// ")


def test_a_saved_slider_opens_as_its_picture(address, page, tmp_path):
    lesson = tmp_path / "course/notebooks/02_leaky_relu.ipynb"
    stored = nbformat.read(lesson, as_version=4)
    del stored.cells[1 + next(place for place, cell in enumerate(stored.cells) if "slider(" in cell.source) :]
    nbformat.write(stored, lesson)
    notebook = open_file(page, address, "notebooks/02_leaky_relu.ipynb")
    choose(page, "Run", "Run All Cells")
    notebook.locator(".noUi-handle").wait_for(timeout=5 * MINUTES)
    notebook.locator(".jp-OutputArea img").wait_for()
    with page.expect_response(lambda answer: answer.request.method == "PUT" and "02_leaky" in answer.url):
        page.keyboard.press("Control+s")
    assert "widget-view" in lesson.read_text()
    with page.expect_response(lambda answer: answer.request.method == "DELETE"):
        choose(page, "Kernel", "Shut Down Kernel")

    notebook = open_file(page, address, "notebooks/02_leaky_relu.ipynb")
    notebook.get_by_text("Run this cell to get its slider.").wait_for()
    assert notebook.locator(".jp-OutputArea img").count() == 1
    assert "model not found" not in notebook.inner_text()


def test_a_slider_whose_drawing_fails_shows_the_error(address, page, tmp_path):
    cell = "from actlab.notebook import *\nslider('n', [0, 1], 1, lambda n: new_figure(str(6 // n), 'x', 'y')[0])"
    write_notebook(tmp_path / "course/mine.ipynb", cell)
    notebook = open_file(page, address, "mine.ipynb")
    choose(page, "Run", "Run All Cells")
    picture, handle = notebook.locator(".jp-OutputArea img"), notebook.locator(".noUi-handle")
    picture.wait_for()
    handle.press("ArrowLeft")
    notebook.get_by_text("ZeroDivisionError").wait_for()
    assert picture.count() == 0
    handle.press("ArrowRight")
    picture.wait_for()
    assert "ZeroDivisionError" not in notebook.inner_text()


def test_a_cuda_cell_may_be_the_first_that_is_run(address, page, tmp_path):
    kernel = "%%cuda\n__global__ void seven(float* y) { *y = 7; }"
    launch = "import torch\ny = torch.zeros(1)\nseven[1, 1](y)\nprint('It wrote', y.item())"
    write_notebook(tmp_path / "course/mine.ipynb", kernel, launch)
    notebook = open_file(page, address, "mine.ipynb")
    choose(page, "Run", "Run All Cells")
    notebook.get_by_text("It wrote 7.0").wait_for()
    assert "Run All Above Selected Cell" in notebook.inner_text()


@pytest.mark.parametrize(
    "links",
    [{"pointer": "Pointers", "type": "Types"}, {"thread": "thread", "eager": "eager"}],
    ids=["appendix", "glossary"],
)
def test_a_link_opens_its_page_at_its_heading(address, page, links):
    """The first link opens the page, and the others find it open behind the lesson."""
    expect = pytest.importorskip("playwright.sync_api").expect
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    open_file(page, address, "notebooks/00_start.ipynb")
    page.get_by_role("heading", name="Recap").wait_for(state="attached")
    page.evaluate("() => { window.requestIdleCallback = () => 0; }")  # as on a busy machine, which is never idle
    for words, heading in links.items():
        page.get_by_role("tab", name="00_start.ipynb").click()
        page.get_by_role("link", name=words, exact=True).first.click()
        expect(page.locator(f"h2#{heading}, h2[data-jupyter-id={heading}]")).to_be_in_viewport(timeout=MINUTES)
    assert not errors
