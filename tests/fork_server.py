"""Forks each lesson's kernel from a server that has imported the libraries, which take seconds.

The server imports nothing of actlab, and runs no operator. The slow tests run lessons in kernels that start afresh.
"""

import gc
import importlib
import json
import os
import signal
import subprocess
import sys

import psutil

LIBRARIES = ["ipykernel.kernelapp", "torch._dynamo", "matplotlib.figure"]
# By default the collector takes a tenth of the time, mostly to visit what torch has imported.
GC_THRESHOLD = 100_000


class Server:
    def __init__(self):
        self._process = None

    def launch_kernel(self, command, *, cwd, env, **_):
        """Takes the place of jupyter_client's."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._process = self._process or subprocess.Popen([sys.executable, "-P", __file__], **pipes)
        print(json.dumps([command[command.index("-f") :], str(cwd), dict(env)]), file=self._process.stdin, flush=True)
        return _Kernel(int(self._process.stdout.readline()))

    def close(self):
        if self._process:
            self._process.communicate()


class _Kernel(psutil.Process):
    stdin = stdout = stderr = None

    def poll(self):
        return None if self.is_running() else 0


def _serve():
    gc.set_threshold(GC_THRESHOLD)
    for name in LIBRARIES:
        importlib.import_module(name)
    gc.freeze()
    signal.signal(signal.SIGCHLD, lambda *_: os.wait())
    for request in sys.stdin:
        if os.fork() == 0:
            return json.loads(request)
    sys.exit()


def _become_a_kernel(arguments, folder, environment):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    print(os.getpid(), flush=True)  # only now, since Jupyter asks for its group and will kill that
    for standard in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), standard)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.modules["ipykernel.kernelapp"].launch_new_instance(
        argv=[*arguments, f"--IPKernelApp.parent_handle={os.getppid()}"]
    )


if __name__ == "__main__":
    _become_a_kernel(*_serve())
