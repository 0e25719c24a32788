"""Putting a program into a task's container, whose own image and network need know nothing of it."""

from typing import IO

from pytest_agentbench.benchmarks.coding.agents.programs.program import FOLDER, Program
from pytest_agentbench.core.errors import InfraError, SetupError
from pytest_agentbench.runtime.containers import Backend, Sandbox, Spec, archives

_DOCKERFILE = f"""\
ARG NODE_IMAGE
FROM $NODE_IMAGE
ARG PACKAGE
RUN npm install --global --prefix {FOLDER} "$PACKAGE" && cp "$(command -v node)" {FOLDER}/bin/node
"""
_BUILD_SECONDS = 1800


def build(engine: Backend, program: Program, version: str, node_image: str) -> str:
    """An image that holds the maker's package, with the Node that it runs on."""
    tag = f"agentbench-{program.name}:{version}"
    args = {"NODE_IMAGE": node_image, "PACKAGE": f"{program.package}@{version}"}
    try:
        engine.build(tag, _DOCKERFILE, parents=[node_image], args=args, timeout=_BUILD_SECONDS)
    except InfraError as problem:
        advice = "Check agent_version and the network, or install it yourself and set agent_folder."
        raise SetupError(f"Could not install {program.name}. {advice} {problem}") from None
    return tag


def copy_from_image(engine: Backend, image: str, container: Sandbox) -> None:
    def copy(stream: IO[bytes]) -> bool:
        container.put_tar(archives.blocks(stream), FOLDER.rpartition("/")[0])
        return True

    with engine.start(Spec(image, purpose="agent program")) as source:
        if not source.read_archive(FOLDER, copy):
            raise InfraError(f"The image {image} has no {FOLDER}. Remove it, and it will be built again.", rerun=False)
