import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_agentbench.benchmarks.coding.harbor.config import Environment, Variables
from pytest_agentbench.benchmarks.coding.harbor.recipe import read_recipe
from pytest_agentbench.benchmarks.coding.harbor.tasks import load_task, load_tasks, without_canary
from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.core.secrets import scrub
from tests.benchmarks.coding.harbor.support import write_files, write_task

COMPOSE = "environment/docker-compose.yaml"
DOCKERFILE = {"environment/Dockerfile": "FROM a"}


@pytest.fixture
def recipe(tmp_path):
    def recipe(config="", files=(), pass_env=(), **options):
        return read_recipe(load_task(write_task(tmp_path / "task", config, files, **options)), pass_env)

    return recipe


def test_a_task_in_the_shape_of_the_android_ones(recipe, tmp_path, compose):
    text = """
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
    layout = recipe(config, {COMPOSE: text, **DOCKERFILE}, image=None, top='version = "1.0"').agent
    main = layout.services["main"]
    assert (layout.config.memory_mb, layout.config.storage_mb) == (72 * 1024, 500 * 1024)
    assert layout.config.network_mode == "no-network"
    assert (main.build.context, main.devices) == (str(tmp_path / "task"), ["/dev/kvm:/dev/kvm"])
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
        ('[agent]\nnetwork_mode = "allowlist"\nallowed_hosts = ["192.0.2.0/24"]', r"\[agent\] .* the range"),
        ('network_mode = "allowlist"\nallowed_hosts = ["https://a.test"]', "Leave out any scheme"),
        ('allowed_hosts = ["a.test"]', "allowed_hosts has no effect"),
        ("[verifier.environment]\ngpus = 2", r"\[verifier.environment\] gpus"),
        ('[[steps]]\nname = "a"', "steps/a/instruction.md"),
        ('[[steps]]\nname = "../a"', "cannot be a step's folder"),
        ('[[steps]]\nname = "a"\n[[steps]]\nname = "A"', "two steps have one name"),
        ('[[steps]]\nname = "a"\nverifier.environment.gpus = 1', r"\[verifier.environment\] gpus"),
        ("[verifier]\nrestart_environment = true", r"\[verifier\] restart_environment"),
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
    ("top", "config", "key", "advice"),
    [
        ("", 'network = "no-network"', "environment.network", "did you mean network_mode?"),
        ("", "alow_internet = false", "environment.alow_internet", "did you mean allow_internet?"),
        ("", "offline = true", "environment.offline", "remove it, or choose from: network_mode, "),
        ("", "timeout_sec = 5", "environment.timeout_sec", "did you mean agent.timeout_sec or verifier.timeout_sec?"),
        ("", "[agent]\ntimeout_secs = 5", "agent.timeout_secs", "did you mean timeout_sec?"),
        ("", "[agent]\ntimeout = 5", "agent.timeout", "did you mean timeout_sec?"),
        ("", "[agent]\nallow_internet = false", "agent.allow_internet", "did you mean environment.allow_internet?"),
        ("", '[verifier]\nartifacts = ["/a"]', "verifier.artifacts", "did you mean artifacts?"),
        ("", "[verifier.environment]\ncpu = 1", "verifier.environment.cpu", "did you mean cpus?"),
        ("", '[[artifacts]]\nsource = "/a"\nexcludes = []', "artifacts[1].excludes", "did you mean exclude?"),
        ("", '[[steps]]\nname = "a"\nagent.timeout = 5', "steps[1].agent.timeout", "did you mean timeout_sec?"),
        ("", "[verifer]", "verifer", "did you mean verifier?"),
        ("", "[limits]\nMemory-MB = 5", "limits.memory_mb", "did you mean environment.memory_mb?"),
        ("", '[task]\nmulti_step_reward_strategy = "final"', "task.multi_step_reward_strategy", "did you mean multi_"),
        ('network = "no-network"', "", "network", "did you mean environment.network_mode or agent.network_mode"),
        ("allow_internet = false", "", "allow_internet", "did you mean environment.allow_internet?"),
    ],
)
def test_a_misspelt_or_misplaced_key_is_refused(recipe, top, config, key, advice):
    with pytest.raises(SetupError) as raised:
        recipe(config, top=top)
    assert f"task.toml: the key {key} would be ignored; {advice}" in str(raised.value)


def test_a_task_with_a_misspelt_key_is_still_found_by_its_category(tmp_path):
    (task,) = load_tasks(write_task(tmp_path, 'network = "no-network"\n[metadata]\ncategory = "web"'))
    assert (task.categories, "did you mean network_mode?" in task.fault) == (("web",), True)


def test_the_keys_that_published_tasks_add_are_accepted(recipe):
    config = """
        [task]
        description = ""
        authors = [{ name = "A" }]
        time_estimate = ">24h"
        timeout = 600
        multi_step_reward_strategy = "mean"
        [metadata]
        network = "tcp"
        timeout_sec = 1
        [verifier]
        restart_environment = false
        [repository]
        name = "a"
        [test]
        timeout_sec = 1
    """
    assert recipe(config, top='version = "1.0"\nsource = "a"\nid = "b"').agent.config.network_mode == "public"


@pytest.mark.parametrize("copy", ["COPY docker-compose.yml /srv/", "COPY . /srv", "ADD *.yml /srv/"])
def test_a_compose_file_that_the_image_gets_is_data_unless_it_has_the_main_service(recipe, copy):
    dockerfile, name = {"environment/Dockerfile": f"FROM a\n{copy}"}, "environment/docker-compose.yml"
    assert list(recipe(files=dockerfile | {name: "services:\n  web: [broken"}, image=None).agent.services) == ["main"]
    with pytest.raises(SetupError, match="Rename it"):
        recipe(files=dockerfile | {name: "services:\n  main:\n    cpus: 1"}, image=None)


@pytest.mark.parametrize(
    ("services", "message"),
    [
        ("main: {privileged: true, cap_add: [ALL], ports: ['80:80']}", "main: .* not run cap_add, ports, privileged"),
        ("main: {network_mode: host}", "network_mode"),
        ("main: {devices: [/dev/sda]}", "only /dev/kvm"),
        ("main: {sysctls: {kernel.panic: 1}}", "kernel.panic"),
        ("main: {deploy: {resources: {reservations: {cpus: '1'}}}}", "does not run reservations"),
        ("main: {volumes: ['vv:/a']}}\nvolumes: {vv: {driver_opts: {o: bind}}", "not run driver_opts"),
        ("main: {networks: [n]}}\nnetworks: {n: {external: true}", "does not run external"),
        ("main: {volumes: [/tests]}", "cannot be a volume"),
        ("main: {env_file: link/Dockerfile}", "not in the task's folder"),
        ("main: {env_file: '${A:-a}'}", "does not run env_file with"),
        ("main: {extends: {file: ../../outside/a, service: a}}", "does not run extends.file"),
        ("}\ninclude: [../../outside/a]\nvolumes: {", "does not run include"),
        ("main: {volumes: ['../../outside:/a']}", "not in the task's folder"),
        ("main: {volumes: ['./link:/a']}", "not in the task's folder"),
        ("main: {volumes: ['..:/task']}", "would show tests/ to the agent"),
        ("main: {volumes: ['../solution/solve.sh:/a:ro']}", "would show solution/ to the agent"),
        ("main: {volumes: ['.:/a']}, db: {image: a, volumes: ['.:/a']}", "cannot share"),
        ("db: {build: ../../outside}", "not in the task's folder"),
        ("main: {depends_on: [db]}", 'Compose refuses .* undefined service "db"'),
    ],
)
def test_what_a_compose_file_cannot_ask_for(recipe, compose, tmp_path, services, message):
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
        ({"environment/Dockerfile.dockerignore": "a"}, "Move it to .*environment/.dockerignore"),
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
        ("", {COMPOSE: "services: {db: {build: {args: {DEMO_API_KEY: }}}}", **DOCKERFILE}),
        ("", {COMPOSE: "services: {main: {command: echo $DEMO_API_KEY}}"}),
    ],
)
def test_a_task_gets_a_credential_only_when_it_is_named(recipe, compose, monkeypatch, config, files):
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


def test_variables_in_a_compose_file(recipe, compose, monkeypatch):
    monkeypatch.setenv("ODD", odd := "a \"b\" 'c' \\n $SET ${SET} #d\ne\\")
    monkeypatch.setenv("SET", "x")
    text = """
        services:
          main:
            env_file: more.env
            environment: ["A=$$SET ${NOT_SET:-${SET}} $OWN $DOTTED", ODD, NOT_SET, "B=${DOCKER_CONFIG:+set}"]
    """
    files = {COMPOSE: text, "environment/.env": "DOTTED=d\nOWN=no", "environment/more.env": "MORE=$SET"}
    own = {"OWN": "o", "DOCKER_CONFIG": "/absent"}  # in the environment of the docker command, it would lose its plugin
    main = recipe('env = {OWN = "o", DOCKER_CONFIG = "/absent"}', files).agent.services["main"]
    assert main.environment == {"A": "$SET x o d", "B": "set", "ODD": odd, "MORE": "x"} | own


def test_variables(monkeypatch, tmp_path):
    monkeypatch.setenv("SET", "x")
    monkeypatch.setenv("EMPTY", "")
    variables = Variables([], tmp_path)
    env = {"A": "${SET}", "B": "${NOT_SET:-d}", "C": "a${SET}", "D": "${EMPTY:-d}"}
    assert variables.resolve(env) == {"A": "x", "B": "d", "C": "a${SET}", "D": ""}


def test_the_canary_is_not_part_of_the_instruction():
    assert without_canary("<!-- CANARY 1 -->\n# a canary\n\n# Title\n# canary\n") == "# Title\n# canary\n"


def test_files_as_people_save_them(recipe, compose):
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


def test_only_tasks_that_share_a_name_get_their_path_as_an_id(tmp_path):
    for name in ("a/fix", "a/other", "b/c/Fix", "fix"):
        write_task(tmp_path / name)
    assert [task.id for task in load_tasks(tmp_path)] == ["a__fix", "other", "b__c__Fix", "fix"]


def test_a_step_inherits_what_it_does_not_set(recipe, tmp_path):
    config = """
        [agent]
        user = "dev"
        network_mode = "allowlist"
        allowed_hosts = ["A.test."]
        [verifier]
        timeout_sec = 5
        env = { A = "1", B = "1" }
        environment = { docker_image = "tasks" }
        [[steps]]
        name = "a"
        [[steps]]
        name = "b"
        agent.network_mode = "public"
        verifier = { timeout_sec = 7, env = { B = "2" }, environment_mode = "shared" }
        [[steps]]
        name = "c"
    """
    files = {f"steps/{name}/instruction.md": name for name in "abc"} | {"steps/c/tests/Dockerfile": "FROM a"}
    a, b, c = recipe(config, files).steps
    assert (a.verifier.services["main"].image, b.verifier) == ("tasks", None)
    assert c.verifier.services["main"].build.context.endswith("steps/c/tests")
    assert [(one.instruction, one.verifier_env["A"], one.verifier_env["B"]) for one in (a, b)] == [(*"a11",), (*"b12",)]
    configs = [part.config for part in load_task(tmp_path / "task").parts[:2]]
    found = [(one.agent.user, one.agent.allowed_hosts, one.verifier.timeout_sec) for one in configs]
    assert found == [("dev", ["a.test"], 5), ("dev", [], 7)]
    with pytest.raises(SetupError, match=r"\[\[steps\]\] with scoring.toml"):
        recipe(config, files | {"tests/scoring.toml": ""})


def test_the_checksum_covers_every_file_but_not_the_place(tmp_path):
    one, other = (load_task(write_task(tmp_path / name)) for name in ("one", "other"))
    assert one.checksum() == other.checksum()
    write_files(other.folder, {"solution/extra": ""})
    assert one.checksum() != other.checksum()


SCALARS = st.sampled_from([0, -1, 1.5, 1e300, True, "", "a", "2G", "1s", "'", "./:/a", "./\0:/a", "${", "$A", "none"])


@given(st.sampled_from([*sorted(Environment.model_fields), "memory", "allow_internet"]), SCALARS, st.text(max_size=4))
def test_any_task_toml_gives_a_recipe_or_a_message(tmp_path_factory, key, value, rest):
    folder = write_task(tmp_path_factory.getbasetemp() / "any-task", f"{key} = {json.dumps(value)}\n{rest}")
    with contextlib.suppress(SetupError):
        assert read_recipe(load_task(folder)).instruction
