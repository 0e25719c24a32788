import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_agentbench.benchmarks.coding.harbor.tasks.compose import Service
from pytest_agentbench.benchmarks.coding.harbor.tasks.config import Environment
from pytest_agentbench.benchmarks.coding.harbor.tasks.folders import load_task, load_tasks, without_canary
from pytest_agentbench.benchmarks.coding.harbor.tasks.recipe import read_recipe
from pytest_agentbench.benchmarks.coding.harbor.tasks.variables import Variables
from pytest_agentbench.errors import SetupError
from pytest_agentbench.secret import scrub
from tests.benchmarks.coding.harbor.support import write_files, write_task

COMPOSE = "environment/docker-compose.yaml"
DOCKERFILE = {"environment/Dockerfile": "FROM a"}


@pytest.fixture
def recipe(tmp_path):
    def recipe(config="", files=(), pass_env=(), **options):
        return read_recipe(load_task(write_task(tmp_path / "task", config, files, **options)), pass_env)

    return recipe


def test_a_task_in_the_shape_of_the_android_ones(recipe, tmp_path):
    compose = """
        services:
          main:
            build: {context: .., dockerfile: environment/Dockerfile}
            init: true
            devices: ["/dev/kvm"]
            volumes: ["../task.toml:/task.toml", "${HOST_VERIFIER_LOGS_PATH}:${ENV_VERIFIER_LOGS_PATH}"]
            sysctls: [net.ipv6.conf.all.disable_ipv6=1]
            deploy: {resources: {limits: {cpus: '2.0'}}}
    """
    config = """
        cpus = 16
        memory = "72G"
        storage = "500G"
        allow_internet = false
        gpus = 0
        mcp_servers = []
        env = { EMULATOR_NAME = "test_emulator_35" }
        [before_commit]
        java_version = "17"
    """
    layout = recipe(config, {COMPOSE: compose, **DOCKERFILE}, image=None, top='version = "1.0"').agent
    main = layout.services["main"]
    assert (layout.config.memory_mb, layout.config.storage_mb) == (72 * 1024, 500 * 1024)
    assert layout.config.network_mode == "no-network"
    assert (main.build.context, main.devices) == (str(tmp_path / "task"), ["/dev/kvm"])
    assert [(volume.source, volume.target) for volume in main.volumes] == [(f"{tmp_path}/task/task.toml", "/task.toml")]
    assert main.sysctls == {"net.ipv6.conf.all.disable_ipv6": "1"}
    assert (main.deploy.resources.limits.cpus, main.environment) == (2, {"EMULATOR_NAME": "test_emulator_35"})


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("gpus = 1", r"\[environment\] gpus"),
        ('os = "Windows"', 'os = "windows"'),
        ('skills_dir = "/s"', "skills_dir"),
        ('mcp_servers = [{name = "a"}]', "mcp_servers"),
        ('[environment.tpu]\ntype = "v4"', "tpu"),
        ('[agent]\nnetwork_mode = "allowlist"', r'\[agent\] network_mode = "allowlist"'),
        ("[verifier.environment]\ngpus = 2", r"\[verifier.environment\] gpus"),
        ('[[steps]]\nname = "a"', r"\[\[steps\]\]"),
        ('memory = "lots"', "not a size"),
        ('memory = "1G"\nmemory_mb = 2', "disagree"),
        ('allow_internet = "false"', "without quotes"),
        ('[verifier]\nenvironment_mode = "shared"\nenvironment = {cpus = 1}', "cannot have its own environment"),
        ('[[artifacts]]\nsource = "/a/../b"', "without '..'"),
        ('[[artifacts]]\nsource = "/a"\nservice = "db"', "names the service db"),
        ('env = {A = "${AGENTBENCH_UNSET}"}', "needs the variable AGENTBENCH_UNSET"),
    ],
)
def test_what_task_toml_cannot_ask_for(recipe, config, message):
    with pytest.raises(SetupError, match=message):
        recipe(config)


@pytest.mark.parametrize(
    ("services", "message"),
    [
        ("main: {privileged: true, cap_add: [ALL]}", "services.main: .* does not run privileged, cap_add"),
        ("main: {ports: ['80:80']}", "does not run ports"),
        ("main: {network_mode: host}", "network_mode"),
        ("main: {devices: [/dev/sda]}", "only /dev/kvm"),
        ("main: {sysctls: {kernel.panic: 1}}", "kernel.panic"),
        ("main: {deploy: {resources: {reservations: {cpus: 1}}}}", "does not run reservations"),
        ("main: {volumes: ['data:/data']}", "Docker volumes"),
        ("main: {volumes: ['../../outside:/a']}", "not in the task's folder"),
        ("main: {volumes: ['./link:/a']}", "not in the task's folder"),
        ("main: {volumes: ['..:/task']}", "would show tests/ to the agent"),
        ("main: {volumes: ['../solution/solve.sh:/a:ro']}", "would show solution/ to the agent"),
        ("main: {volumes: ['.:/a']}, db: {image: a, volumes: ['.:/a']}", "cannot share"),
        ("db: {build: ../../outside}", "not in the task's folder"),
        ("db: {}", "neither image nor build"),
        ("main: {depends_on: [db]}", "depends on db"),
        ("main: {depends_on: [db]}, db: {image: a, depends_on: [main]}", "in a circle"),
        ("main: {healthcheck: {test: a, interval: soon}}", "not a duration"),
        ("main: {command: 'echo ${A:-${B}}'}", "nested or unfinished"),
    ],
)
def test_what_a_compose_file_cannot_ask_for(recipe, tmp_path, services, message):
    write_files(tmp_path, {"outside/Dockerfile": "FROM a", "task/environment/keep": ""})
    (tmp_path / "task/environment/link").symlink_to(tmp_path / "outside")
    with pytest.raises(SetupError, match=message):
        recipe(files={COMPOSE: f"services: {{{services}}}"})


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"tests/test.sh": None}, "has no tests/test.sh"),
        ({"instruction.md": None}, "instruction.md"),
        ({"environment/Dockerfile": None}, "has no docker_image"),
        ({"environment/compose.yml": "services: {}"}, "Rename it to docker-compose.yaml"),
        ({"scoring.toml": ""}, "Move it to tests/scoring.toml"),
        ({"tests/.harborignore": "a"}, "uses .harborignore"),
        ({COMPOSE: "services: {}\nnetworks: {a: {}}"}, "does not run networks"),
    ],
)
def test_missing_and_unread_files(recipe, files, message):
    with pytest.raises(SetupError, match=message):
        recipe(files=DOCKERFILE | files, image=None)


@pytest.mark.parametrize(
    ("config", "files", "origin", "tests_in_image"),
    [
        ('environment = {docker_image = "own"}', {"tests/Dockerfile": "FROM a"}, "own", True),
        ('environment_mode = "separate"', {"tests/Dockerfile": "FROM a"}, "/tests/Dockerfile", True),
        ("environment = {cpus = 1}", {}, "some-image", False),
    ],
)
def test_where_a_separate_verifiers_image_comes_from(recipe, config, files, origin, tests_in_image):
    found = recipe(f"[verifier]\n{config}", files)
    main = found.verifier.services["main"]
    assert (main.build.dockerfile if main.build else main.image).endswith(origin)
    assert found.tests_in_image == tests_in_image


@pytest.mark.parametrize(
    ("config", "files"),
    [
        ('env = {A = "${DEMO_API_KEY}"}', {}),
        ('[verifier]\nenv = {A = "${DEMO_API_KEY:-none}"}', {}),
        ("", {COMPOSE: "services: {main: {environment: [DEMO_API_KEY]}}"}),
        ("", {COMPOSE: "services: {main: {command: echo $DEMO_API_KEY}}"}),
    ],
)
def test_a_task_gets_a_credential_only_when_it_is_named(recipe, monkeypatch, config, files):
    monkeypatch.setenv("DEMO_API_KEY", "a-key-for-one-task")
    with pytest.raises(SetupError, match="pass_env=DEMO_API_KEY"):
        recipe(config, files)
    assert "a-key-for-one-task" in repr(recipe(config, files, ["DEMO_API_KEY"]))
    assert scrub("a-key-for-one-task") == "[secret]"


@pytest.mark.parametrize("name", ["instruction.md", "tests/data", "environment"])
def test_a_link_cannot_bring_in_a_file_of_the_host(tmp_path, name):
    write_files(tmp_path, {"private": "text"})
    folder = write_task(tmp_path / "task", files={name: None})
    (folder / name).symlink_to(tmp_path / "private")
    with pytest.raises(SetupError, match="not in the task's folder"):
        read_recipe(load_task(folder))


def test_variables(monkeypatch, tmp_path):
    monkeypatch.setenv("SET", "x")
    monkeypatch.setenv("EMPTY", "")
    variables = Variables([], tmp_path)
    text = "$SET ${SET} $$SET [${NOT_SET}] ${EMPTY:-a} [${EMPTY-a}] ${NOT_SET-a} ${SET:+b} $1"
    assert variables.interpolate(text) == "x x $SET [] a [] a b $1"
    env = {"A": "${SET}", "B": "${NOT_SET:-d}", "C": "a${SET}", "D": "${EMPTY:-d}"}
    assert variables.resolve(env) == {"A": "x", "B": "d", "C": "a${SET}", "D": ""}


def test_the_canary_is_not_part_of_the_instruction():
    assert without_canary("<!-- CANARY 1 -->\n# a canary\n\n# Title\n# canary\n") == "# Title\n# canary\n"


def test_files_as_people_save_them(recipe):
    files = {COMPOSE: "services:\n  main:\n    cpus: 2\n", "instruction.md": "# canary\n\nDo it.\n"}
    files["task.toml"] = '[environment]\ndocker_image = "a"\nmemory = "2G"\nnetwork_mode = "no-network"\n'
    clean = recipe(files=files)
    files["task.toml"] = files["task.toml"].replace("2G", " 2 gb").replace("no-network", "No_Network")
    files["task.toml"] = files["task.toml"].replace("network_mode", "Network-Mode").replace("[env", "[Env")
    assert recipe(files={k: ("\ufeff" + v).replace("\n", "\r\n").encode() for k, v in files.items()}) == clean


def test_finding_tasks(tmp_path):
    for name in ("b", "org/a", ".cache/c"):
        write_task(tmp_path / name, '[metadata]\ndifficulty = "Hard"\ntags = ["compose", 3, ""]\ncategory = 1')
    assert [(task.id, task.categories) for task in load_tasks(tmp_path)] == [(n, ("hard", "compose")) for n in "ba"]
    assert [task.id for task in load_tasks(tmp_path / "b")] == ["b"]
    (tmp_path / "b/task.toml").unlink()
    with pytest.raises(SetupError, match=r"no task\.toml"):
        load_tasks(tmp_path)


def test_the_checksum_covers_every_file_but_not_the_place(tmp_path):
    one, other = (load_task(write_task(tmp_path / name)) for name in ("one", "other"))
    assert one.checksum() == other.checksum()
    write_files(other.folder, {"solution/extra": ""})
    assert one.checksum() != other.checksum()


SCALARS = st.sampled_from([0, -1, 1.5, 1e300, True, "", "a", "2G", "1s", "'", "./:/a", "./\0:/a", "${", "$A", "none"])
KEYS = st.sampled_from(["test", "context", "source", "target", "command", "resources", "limits", "memory", "main"])
VALUES = st.recursive(SCALARS, lambda v: st.lists(v, max_size=2) | st.dictionaries(KEYS, v, max_size=2), max_leaves=4)


@given(st.dictionaries(st.sampled_from(sorted(Service.model_fields)), VALUES | st.none(), max_size=2))
def test_any_service_gives_a_recipe_or_a_message(tmp_path_factory, service):
    files = {COMPOSE: json.dumps({"services": {"main": service}}), **DOCKERFILE}
    with contextlib.suppress(SetupError):
        task = load_task(write_task(tmp_path_factory.getbasetemp() / "any-service", "", files, image=None))
        assert read_recipe(task).agent.services["main"].build


@given(st.sampled_from([*sorted(Environment.model_fields), "memory", "allow_internet"]), SCALARS, st.text(max_size=4))
def test_any_task_toml_gives_a_recipe_or_a_message(tmp_path_factory, key, value, rest):
    folder = write_task(tmp_path_factory.getbasetemp() / "any-task", f"{key} = {json.dumps(value)}\n{rest}")
    with contextlib.suppress(SetupError):
        assert read_recipe(load_task(folder)).instruction
