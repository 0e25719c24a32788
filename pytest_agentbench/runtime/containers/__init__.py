"""Containers that end with the process that started them. Importing this does not import the docker SDK.

engine = Engine(say=print)
with engine.start(Spec("debian:12")) as container:
    print(container.run("uname -a", timeout=10).text)
"""

from pytest_agentbench.runtime.containers.backend import IDLE, Backend, Spec
from pytest_agentbench.runtime.containers.backends.docker import Engine
from pytest_agentbench.runtime.containers.backends.docker.container import Container
from pytest_agentbench.runtime.containers.faults import (
    BuildFailed,
    ContainerGone,
    EngineCut,
    NeverStarted,
    OutOfMemory,
    TooLarge,
)
from pytest_agentbench.runtime.containers.images import Build, ImageInfo
from pytest_agentbench.runtime.containers.process import Output
from pytest_agentbench.runtime.containers.sandbox import Sandbox

__all__ = [
    "IDLE",
    "Backend",
    "Build",
    "BuildFailed",
    "Container",
    "ContainerGone",
    "Engine",
    "EngineCut",
    "ImageInfo",
    "NeverStarted",
    "OutOfMemory",
    "Output",
    "Sandbox",
    "Spec",
    "TooLarge",
]
