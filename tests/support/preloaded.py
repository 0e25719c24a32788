"""What the fork server of `warm.py` imports before any command."""

import contextlib
import gc
import importlib
import pkgutil
import sys

import PIL.Image

import pytest_agentbench

SEARCH_PATH = sys.path[1:]  # without the folder of the command

_LIBRARIES = ("pytest", "pytest_timeout", "xdist.plugin", "xdist.dsession", "xdist.looponfail", "pdb", "readline")
_LIBRARIES += ("_pytest.junitxml", "httpcore", "docker", "genai_prices.data", "numpy.random", "tests.support.warm")
_OURS = [module.name for module in pkgutil.walk_packages(pytest_agentbench.__path__, "pytest_agentbench.")]

for name in (*_LIBRARIES, *_OURS):
    if not name.endswith("__main__"):
        with contextlib.suppress(ImportError):  # some need a package that only their users have
            importlib.import_module(name)
PIL.Image.preinit()

for name in ("anyio", "platformdirs", "pytest_agentbench", "pytest_timeout", "xdist"):  # or pytest warns of each
    importlib.import_module(name).__doc__ = "PYTEST_DONT_REWRITE"
gc.freeze()
