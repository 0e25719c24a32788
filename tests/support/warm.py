"""Commands that are forked from a process which has done their imports, since those take most of a short run's time.

Each is still a process of its own, with its own session, variables, folder and signals, and so is each xdist worker.
A test of what a command imports, or of anything that Python decides as it starts, needs a new interpreter.
"""

import atexit
import contextlib
import functools
import json
import multiprocessing.forkserver
import os
import pkgutil
import re
import resource
import runpy
import signal
import subprocess
import sys
import threading
from pathlib import Path
from unittest import mock
from uuid import uuid4

# Each thread and each arena reserves address space, which counts against a memory cap.
AT_START = {"PYTHONUNBUFFERED": "1", "OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "2"}
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "OPENBLAS_", "MALLOC_")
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
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START) and name != "PYTHONPATH"}


def _servers_variables():
    return {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"} | AT_START


@functools.cache
def _start_server():
    with mock.patch.dict(os.environ, _servers_variables(), clear=True):
        multiprocessing.forkserver.ensure_running()


class Forked:
    """`python -m module args`, with as much of `subprocess.Popen` as the tests use."""

    def __init__(self, module, args, cwd, env, log, memory_cap):
        _start_server()
        ours, theirs = _FORKING.Pipe()
        self._process = _FORKING.Process(target=_become, args=(module, args, cwd, env, log, memory_cap, theirs))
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


def prepare_child(memory_cap=None):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a run in the background of a script inherits "ignore"
    if memory_cap:
        resource.setrlimit(resource.RLIMIT_AS, (memory_cap, memory_cap))


def _become(module, args, cwd, env, log, memory_cap, starter):
    os.setsid()
    _move_to(cwd, env)
    with log.open("w+b", buffering=0) as output:
        for descriptor in (1, 2):
            os.dup2(output.fileno(), descriptor)
        if output.isatty():
            sys.stdin = sys.__stdin__ = os.fdopen(os.dup2(output.fileno(), 0), closefd=False)
    prepare_child(memory_cap)
    _set_search_path(cwd, env.get("PYTHONPATH"))
    sys.argv[1:] = args
    with starter:
        starter.send(os.getpid())
    try:
        if _fork_workers(int(found[1]) if (found := re.search(r"(?:^| )-n ?(\d+)", " ".join(args))) else 0):
            _work()
        else:
            runpy.run_module(module, run_name="__main__", alter_sys=True)
    finally:
        atexit._run_exitfuncs()  # multiprocessing leaves these out


def _move_to(cwd, env):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)


def _set_search_path(cwd, python_path):
    """Also forget each module that a new interpreter might find elsewhere."""
    import xdist.plugin

    from tests.support.preloaded import SEARCH_PATH

    folders = python_path.split(os.pathsep) if python_path else []
    sys.path[:] = xdist.plugin._sys_path[:] = [str(cwd), *folders, *SEARCH_PATH]
    forgotten = {"tests"}  # the user may have their own
    if shadowed := {found.name for found in pkgutil.iter_modules(set(folders) - set(SEARCH_PATH))}:
        forgotten |= {*shadowed, "pytest_agentbench"}  # which may have imported them
    for name in [name for name in sys.modules if name.partition(".")[0] in forgotten]:
        del sys.modules[name]


def _fork_workers(count):
    """Fork so many processes before pytest has started, for xdist to take. Returns whether this is one of them.

    A worker that replaces a crashed one gets a new interpreter.
    """
    from execnet import gateway_io

    spares, start_cold = [], gateway_io.Popen2IOMaster
    for _ in range(count):
        (their_input, our_output), (our_input, their_output) = os.pipe(), os.pipe()
        if not (pid := os.fork()):
            os.dup2(their_input, 0)
            os.dup2(their_output, 1)
            for end in (their_input, their_output, our_input, our_output, *(end for one in spares for end in one.ends)):
                os.close(end)
            return True
        os.close(their_input)
        os.close(their_output)
        spares.append(_Spare(pid, our_output, our_input))

    def start(args, execmodel):
        if not spares:
            return start_cold(args, execmodel)
        spare = spares.pop(0)
        pipes = gateway_io.Popen2IO(*map(os.fdopen, spare.ends, ("wb", "rb")), execmodel)
        pipes.wait, pipes.kill = spare.wait, spare.kill
        pipes.write(f"{json.dumps([str(Path.cwd()), dict(os.environ)])}\n".encode())
        return pipes

    gateway_io.Popen2IOMaster = start
    return False


class _Spare:
    """The controller's hold on a forked worker."""

    def __init__(self, pid, *ends):
        self._pid, self.ends = pid, ends

    def wait(self):
        with contextlib.suppress(ChildProcessError):
            return os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.kill(self._pid, signal.SIGKILL)


def _work():
    """Wait to be taken, and then do as execnet's own worker does. A run may end without taking it."""
    from execnet.gateway_io import popen_bootstrapline

    sys.argv[:], sys.stdin = ["-c"], os.fdopen(0, closefd=False)
    holder = uuid4().hex
    for name, module in list(sys.modules.items()):
        if name.startswith("pytest_agentbench.") and hasattr(module, "HOLDER"):  # each process draws it on import
            module.HOLDER = holder
    with contextlib.suppress(KeyboardInterrupt):
        if line := sys.stdin.readline():
            _move_to(*json.loads(line))
            exec(popen_bootstrapline, {"__name__": "__main__"})
