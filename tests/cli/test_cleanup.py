import pytest

from pytest_agentbench.runtime.containers import ownership


def test_without_an_engine_it_is_one_message(project):
    project.agentbench("cleanup", env={"DOCKER_HOST": "unix:///nonexistent.sock"}).refused("No Docker engine answers")


@pytest.mark.docker
def test_each_flag_removes_more_and_none_removes_the_users_own(docker, project):
    api, live = docker.engine.api, docker.start(purpose="task\x1b[31m-1").name
    abandoned, kept, remote = docker.leave(), docker.leave(keep=True), docker.leave(host="elsewhere")
    # As if made from an image that was committed from one of ours.
    users = api.create_container(docker.image, labels=api.inspect_container(abandoned)["Config"]["Labels"])

    def left_after(*flags, env=None):
        outcome = project.agentbench("cleanup", *flags, env=env)
        assert outcome.code == 0, outcome
        return outcome.text, set(docker.containers())

    everything = {live, abandoned, kept, remote}
    assert left_after("--all", env={ownership.SCOPE_VARIABLE: f"not {docker.scope}"}) == (
        "Nothing to remove.\n",
        everything,
    )
    text, left = left_after("--dry-run")
    assert (f"Would remove container {abandoned} (abandoned)" in text, left) == (True, everything)
    text, left = left_after()
    assert left == {live, kept, remote}
    assert f"Left container {live} (task\\x1b[31m-1, in use); --all removes it" in text
    assert left_after("--kept")[1] == {live, remote}
    assert left_after("--all")[1] == set()
    api.remove_container(users)  # fails if it is gone
