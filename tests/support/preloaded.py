"""What the fork server of `warm.py` imports and compiles before any command."""

import contextlib
import gc
import importlib
import pkgutil
import sys

import PIL.Image
import pydantic
from _pytest.config import default_plugins

import pytest_agentbench
from pytest_agentbench.core import records
from pytest_agentbench.report.html import pages

SEARCH_PATH = sys.path[1:]  # without the folder of the command

_LIBRARIES = ("pytest", "pytest_timeout", "xdist.plugin", "xdist.dsession", "xdist.looponfail", "pdb", "readline")
_LIBRARIES += ("httpcore", "docker", "genai_prices.data", "numpy.random", "tests.support.warm")
_LIBRARIES += ("numpy.ma", "execnet.gateway_io", "xdist.remote", "encodings.unicode_escape")
_LIBRARIES += tuple(f"_pytest.{name}" for name in default_plugins)
_OURS = [module.name for module in pkgutil.walk_packages(pytest_agentbench.__path__, "pytest_agentbench.")]

for name in (*_LIBRARIES, *_OURS):
    if not name.endswith("__main__"):
        with contextlib.suppress(ImportError):  # some need a package that only their users have
            importlib.import_module(name)
PIL.Image.preinit()


def _subclasses(kind):
    return {found for child in kind.__subclasses__() for found in (child, *_subclasses(child))}


# The product leaves all this to its first use.
for model in _subclasses(pydantic.BaseModel):
    if model.__module__.startswith("pytest_agentbench."):
        model.model_rebuild(raise_errors=False)
records.Result.parse(records.to_json(records.Result("suite", "task", 1)))
records.release()
for template in pages._environment().list_templates(["html"]):
    pages._environment().get_template(template)

for name in ("anyio", "platformdirs", "pytest_agentbench", "pytest_timeout", "xdist"):  # or pytest warns of each
    importlib.import_module(name).__doc__ = "PYTEST_DONT_REWRITE"
gc.freeze()
