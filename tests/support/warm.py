"""Commands that are forked from a process which has done their imports, since those take most of a short run's time.

Each is still a process of its own, with its own session, variables, folder and signals. A test of what a command
imports, or of anything that Python decides as it starts, needs a new interpreter.
"""

import atexit
import functools
import multiprocessing.forkserver
import os
import runpy
import signal
import subprocess
import sys
import threading
from pathlib import Path
from unittest import mock

AT_START = {"PYTHONUNBUFFERED": "1", "OPENBLAS_NUM_THREADS": "1"}
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "OPENBLAS_")
_FORKING = multiprocessing.get_context("forkserver")
_FORKING.set_forkserver_preload(["tests.support.preloaded"])


def can_fork_for(env):
    """The server has one network, and multiprocessing loses exit statuses if several threads use it."""
    is_same_place = threading.current_thread() is threading.main_thread() and _network() == _OUR_NETWORK
    return is_same_place and _read_at_start(env) == _read_at_start(_servers_variables())


def _network():
    namespace = Path("/proc/thread-self/ns/net")
    return namespace.exists() and namespace.readlink()


_OUR_NETWORK = _network()


def _read_at_start(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


def _servers_variables():
    return {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"} | AT_START


@functools.cache
def _start_server():
    with mock.patch.dict(os.environ, _servers_variables(), clear=True):
        multiprocessing.forkserver.ensure_running()


class Forked:
    """`python -m module args`, with as much of `subprocess.Popen` as the tests use."""

    def __init__(self, module, args, cwd, env, log):
        _start_server()
        ours, theirs = _FORKING.Pipe()
        self._process = _FORKING.Process(target=_become, args=(module, args, cwd, env, log, theirs))
        with ours:
            with theirs:
                self._process.start()
            self.pid = ours.recv()

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(str(self.pid), timeout)
        return self.poll()


def _become(module, args, cwd, env, log, starter):
    from tests.support.preloaded import SEARCH_PATH

    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    with log.open("wb") as output:
        for descriptor in (1, 2):
            os.dup2(output.fileno(), descriptor)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.argv[1:], sys.path[:] = args, [str(cwd), *SEARCH_PATH]
    for name in [name for name in sys.modules if name.partition(".")[0] == "tests"]:  # the user may have their own
        del sys.modules[name]
    with starter:
        starter.send(os.getpid())
    try:
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    finally:
        atexit._run_exitfuncs()  # multiprocessing leaves these out
