"""Forks Python processes, the lessons' kernels among them, from a server that has imported the libraries.

That saves seconds for each. The server imports nothing of actlab, and runs no operator. The slow tests run lessons in
kernels that start afresh.
"""

import contextlib
import functools
import gc
import importlib
import json
import os
import runpy
import select
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

LIBRARIES = ["ipykernel.kernelapp", "torch._dynamo", "setuptools", "matplotlib.figure"]
# By default the collector takes a tenth of the time, mostly to visit what torch has imported.
GC_THRESHOLD = 100_000

_last = None


@functools.cache
def _server():
    return subprocess.Popen([sys.executable, "-P", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)


class Process:
    """As much of a Popen as Jupyter asks for. One runs at a time: the server answers with its id, then its status."""

    stdin = stdout = stderr = returncode = None

    def __init__(self, arguments, cwd, env, outputs=(os.devnull, os.devnull)):
        global _last
        if _last:
            _last.kill()
            _last.wait()
        _last = self
        request = json.dumps([arguments, cwd or Path.cwd(), dict(env), outputs], default=str)
        _server().stdin.write(f"{request}\n".encode())
        self.pid = int(_server().stdout.readline())

    def wait(self, timeout=None):
        if self.returncode is None and select.select([_server().stdout], [], [], timeout)[0]:
            self.returncode = int(_server().stdout.readline())
        return self.returncode

    def poll(self):
        return self.wait(0)

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def terminate(self):
        self.send_signal(signal.SIGTERM)


def launch_kernel(command, *, cwd, env, **_):
    """Takes the place of jupyter_client's. With a parent handle, the kernel ends when the server does."""
    return Process([*command[command.index("-m") :], f"--IPKernelApp.parent_handle={_server().pid}"], cwd, env)


def forked_python(code, env, cwd=None):
    """As `python -c` would run it."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = Path(folder, "stdout"), Path(folder, "stderr")
        status = Process(["-c", code], cwd, env, outputs).wait(900)
        return subprocess.CompletedProcess(code, status, *(one.read_text() for one in outputs))


def close():
    if _last:
        _last.kill()
        _server().communicate()


def _serve():
    """Returns in each child, with its request."""
    gc.set_threshold(GC_THRESHOLD)
    for name in LIBRARIES:
        importlib.import_module(name)
    gc.freeze()
    signal.signal(signal.SIGCHLD, lambda *_: print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True))
    for request in sys.stdin:
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return json.loads(request)
    os._exit(0)


def _run(arguments, folder, environment, outputs):
    """As `python -c CODE` or `python -m MODULE ...` would."""
    os.setsid()
    print(os.getpid(), flush=True)  # only now, since Jupyter asks for its group and will kill that
    for standard, path in enumerate([os.devnull, *outputs]):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), standard)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:0] = [folder, *filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))]
    option, code, *sys.argv[1:] = arguments
    if option == "-c":
        exec(code, {"__name__": "__main__"})
    else:
        runpy.run_module(code, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _run(*_serve())
