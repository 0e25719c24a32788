"""`agentbench images`, and what a run does with images. Each test's scope keeps it to its own."""

import contextlib
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from pytest_agentbench.core.errors import SetupError
from pytest_agentbench.plugin.ordering import interleaved
from pytest_agentbench.runtime.containers import Engine, Spec, ownership
from pytest_agentbench.runtime.containers.images import OwnImage
from pytest_agentbench.runtime.containers.recipes import context_checksum
from tests.benchmarks.coding.android_bench import quick
from tests.benchmarks.coding.harbor.support import write_files, write_task
from tests.support.benches import make_bench
from tests.support.registry import LOGIN, PASSWORD, Registry

BOTH = "--bench=android-bench,harbor"


@pytest.fixture
def registry(docker, tmp_path):
    with contextlib.closing(Registry(tmp_path)) as made:
        yield made


@pytest.fixture
def ours(docker):
    """`ours()` gives the images of this test's scope, by their names without the checksum."""

    def find():
        tags = [image.tag for image in docker.engine.image_store.own_images() if ownership.is_in_scope(image.tag)]
        return {tag.removeprefix("agentbench-").partition(":")[0]: tag for tag in tags}

    yield find
    for tag in find().values():
        docker.own(tag)


def harbor_task(folder, steps, **files):
    dockerfile = f"ARG BASE_IMAGE\nFROM $BASE_IMAGE\n{steps}\n"
    files = {f"environment/{name}": text for name, text in {"Dockerfile": dockerfile, **files}.items()}
    return write_task(folder, 'network_mode = "no-network"', files, image=None)


def configure(project, docker, android=None, harbor=None):
    given = dict(param.split("=", 1) for param in quick.params(docker.image, test_attempts=1))
    sections = {
        "android-bench": given | {"kvm_device": None} | (android or {}),
        "harbor": {"tasks_dir": "harbor", "base_image": docker.image} | (harbor or {}),
    }
    project.write("agentbench.yaml", yaml.safe_dump({"agent": "oracle", "benchmarks": sections}))


def built(run):
    return sorted(re.findall(r"Building agentbench-([\w-]+):\w+ \(", run.text))


def statuses(project, out):
    return {task: result["status"] for task, result in project.results(out).items()}


@pytest.mark.docker
def test_pushes_to_one_repository_take_turns(docker, registry, monkeypatch):
    docker.engine.build(image := docker.tag(), "FROM scratch\nCOPY a /", {"a": docker.scope.encode()})
    monkeypatch.setenv("DOCKER_CONFIG", registry.logged_in()["DOCKER_CONFIG"])
    with contextlib.closing(Engine(say=print)) as engine, ThreadPoolExecutor(3) as pool:
        push, seen = engine.api.push, []

        def watched(*args, **options):
            seen.append("began")
            yield from push(*args, **options)
            seen.append("ended")

        monkeypatch.setattr(engine.api, "push", watched)
        list(pool.map(engine.image_store.publish, [image] * 3, [f"{registry.repository}:{name}-1" for name in "abc"]))
    assert (seen, sorted(registry.tags())) == (["began", "ended"] * 3, ["a", "b", "c"])


@pytest.mark.docker
def test_pushed_images_are_pulled_and_not_built(project, docker, registry, ours):
    repo, both = project.path / "private/app", {"registry": registry.repository}
    quick.lay(repo, quick.FILES | {"novel": docker.scope})
    (repo / "gradlew").chmod(0o755)
    for words in (["init"], ["add", "-A"], ["commit", "-m", "base"]):
        quick.git(repo, *words)
    base = {"sha": quick.git(repo, "rev-parse", "HEAD").decode().strip()}
    quick.write_task(project.path / "tasks", repository={"url": "../../private/app"}, before_commit=base)
    for name in ("one", "two"):
        harbor_task(project.path / "harbor" / name, "COPY note /note", note=f"{name} {docker.scope}")
    configure(project, docker, both, both)
    project.agentbench("images", "push", "harbor").refused(f"docker login {registry.host}")
    project.pytest(BOTH).refused(f"docker login {registry.host}", "registry=null")

    project.env |= registry.logged_in()
    done = project.agentbench("images", "build", "android-bench")
    assert (done.code, built(done), registry.tags()) == (0, ["private-app-base", "quick"], {}), done
    pushed = [project.agentbench("images", "push", name) for name in ("android-bench", "harbor")]
    assert [(done.code, built(done)) for done in pushed] == [(0, []), (0, ["harbor-two"])], pushed
    assert sorted(registry.tags()) == ["harbor-one", "harbor-two", "private-app-base", "quick"]
    digests = dict(re.findall(r"^(\w+)  (\S+@sha256:\w+)$", pushed[0].text + pushed[1].text, re.MULTILINE))
    identities = [docker.engine.api.inspect_image(tag)["Id"] for tag in ours().values()]
    assert project.agentbench("images", "prune").text.count("Removed") == 4
    assert not any(map(docker.engine.has_image, identities))

    # Elsewhere, and without the repository. The registry's tag for `two` has come to name another image.
    shutil.rmtree(project.path / "private")
    (project.path / "harbor").rename(project.path / "moved")
    shutil.copy(registry.tags()["harbor-one"], registry.tags()["harbor-two"])
    run = project.pytest(BOTH, "--bench-out=run", "--bench-param=harbor.tasks_dir=moved")
    assert statuses(project, "run") == dict.fromkeys(["quick", "one", "two"], "PASSED"), run
    assert (built(run), "was not built from this task's files" in run.text) == (["harbor-two"], True), run
    assert sorted(re.findall(r"Pulled (\S+)", run.text)) == sorted([digests["quick"], digests["one"]]), run
    images = project.results()["quick"]["details"]["images"]
    assert (images["task"], images["base"]) == (digests["quick"], docker.engine.digest(docker.image))
    assert digests["one"] in (project.path / "run/run.json").read_text()
    stored = b"".join(path.read_bytes() for path in (project.path / "run").rglob("*") if path.is_file())
    assert not [secret for secret in (PASSWORD, LOGIN) if secret.encode() in stored + run.text.encode()]

    compose = "services: {main: {build: {context: ., args: {NPM_TOKEN: '${NPM_TOKEN}'}}}}"
    harbor_task(project.path / "harbor/keyed", "ARG NPM_TOKEN", **{"docker-compose.yaml": compose})
    done = project.agentbench("images", "push", "harbor", "--param=pass_env=NPM_TOKEN", env={"NPM_TOKEN": "abc"})
    done.refused("would publish the build argument NPM_TOKEN", code=(1,))
    assert project.agentbench("images", "prune").text.count("Removed") == 3
    assert not any(map(docker.engine.has_image, [*digests.values(), *identities]))


@pytest.mark.docker
def test_an_image_is_removed_after_the_last_attempt_of_any_variant_or_worker(project, docker, ours):
    for name in ("first", "second"):
        quick.write_task(project.path / "tasks", name, files={"../project/novel": docker.scope})
        steps = "\n".join(f"RUN echo {docker.scope} >/{file}" for file in ("shared", name))
        harbor_task(project.path / "harbor" / f"{name}-h", steps)
    harbor_task(project.path / "harbor/unscored", f"RUN echo {docker.scope} >/own")
    project.write(
        "conftest.py",
        """
        import pytest
        from pytest_agentbench import InfraError

        @pytest.fixture(autouse=True)
        def fault(trial, task):
            if task.id == "unscored":
                raise InfraError("No score.", rerun=False)
        """,
    )
    configure(project, docker, {"remove_images": True}, {"remove_images": True})
    full = project.pytest("--bench=harbor", "--bench-out=full", "--bench-param=min_free_disk_gb=1e9")
    assert re.search(r"disk has [\d.]+ GB free.*images prune", full.text), full
    assert (built(full), len(project.results("full"))) == ([], 1), full

    run = project.pytest("--bench=android-bench", "--bench-out=android")
    assert statuses(project, "android") == {"first": "PASSED", "second": "PASSED"}, run
    events = re.findall(r"(Built|Removed) agentbench-([\w-]+):", run.text)
    assert [verb for verb, _ in events] == ["Built", "Built", "Removed", "Built", "Removed", "Removed"], run
    assert (events[2], ours()) == (("Removed", "first"), {}), run

    project.write("agentbench.yaml", (project.path / "agentbench.yaml").read_text() + "variants: {a: {}, b: {}}\n")
    run = project.pytest("--bench=harbor", "--bench-out=run", "-n2", "--bench-runs=2")
    assert [list(statuses(project, f"run/{name}").values()).count("PASSED") for name in "ab"] == [4, 4], run
    assert built(run) == ["harbor-first-h", "harbor-second-h", "harbor-unscored"], run
    assert list(ours()) == ["harbor-unscored"], run


@pytest.mark.docker
def test_prune_removes_only_what_is_ours_and_idle(project, docker, ours, monkeypatch):
    for name in ("idle", "named", "running", "worked", "other"):
        harbor_task(project.path / "harbor" / name, f"RUN echo {docker.scope} >/{name}")
    configure(project, docker)
    assert len(built(project.agentbench("images", "build", "harbor"))) == 5
    tags, elsewhere = ours(), {ownership.SCOPE_VARIABLE: f"{docker.scope}-2"}
    borrowed = project.agentbench("images", "build", "harbor", "--param=sample_ids=other", env=elsewhere)
    assert (borrowed.code, built(borrowed)) == (0, []), borrowed
    docker.engine.image_store.name(tags["harbor-named"], alias := docker.tag("alias:1"))
    docker.engine.build(derived := docker.tag("derived"), f"FROM {tags['harbor-named']}\nENV MINE=1")
    docker.start(tags["harbor-running"])
    with docker.engine.start(Spec(tags["harbor-worked"])) as container:
        work = container.commit()

    assert project.agentbench("images", "prune", "--dry-run").text.count("Would remove") == 3
    assert project.agentbench("images", "prune", "harbor", "--param=sample_ids=idle").text.count("Removed") == 1
    done = project.agentbench("images", "prune")
    assert (done.code, sorted(ours())) == (0, ["harbor-running", "harbor-worked"]), done
    assert "a container uses it" in done.text
    assert f"the unscored work in {work}" in done.text
    assert all(map(docker.engine.has_image, [alias, derived, work, docker.image]))
    records = (api := docker.engine.api).get(f"{api.base_url}/system/df?type=build-cache").json()["BuildCache"]
    cached = [record["Description"].rpartition("/")[2] for record in records if docker.scope in record["Description"]]
    assert sorted(cached) == ["named", "other", "running", "worked"]
    assert project.agentbench("images", "prune", env=elsewhere).text.count("Removed agentbench-harbor-other:") == 1

    here = docker.engine.image_store.free_bytes()
    with monkeypatch.context() as remote:
        remote.setattr(Engine, "is_local", False)
        remote.setattr(docker.engine.image_store, "own_images", lambda: [OwnImage(tags["harbor-running"], 0)])
        assert docker.engine.image_store.free_bytes() == pytest.approx(here, rel=0.5)


def test_tasks_that_share_layers_run_together_and_variants_stay_level(tmp_path):
    shared = "# {}\nRUN install \\\n  tools\nCOPY . /"
    for name in "abcdef":
        harbor_task(tmp_path / name, shared.format(name) if name in "ae" else "COPY . /\nRUN install")

    def order(*params):
        variants = [make_bench("harbor", f"tasks_dir={tmp_path}", *params) for _ in "xy"]
        variants[0].variant, variants[1].variant = "xy"
        slots = list(interleaved(variants, 2))
        assert all(x.key == y.key and x.bench is not y.bench for x, y in zip(slots[::2], slots[1::2], strict=True))
        return " ".join(f"{slot.task.id}{slot.number}" for slot in slots[::2])

    assert order() == "a1 e1 b1 c1 d1 f1 a2 e2 b2 c2 d2 f2"
    assert order("remove_images=true") == "d1 d2 f1 f2 c1 c2 b1 b2 a1 a2 e1 e2"


def test_a_checksum_holds_all_that_a_build_sees_and_nothing_of_the_machine(tmp_path):
    def checksum(name, change=lambda folder: None):
        change(folder := write_files(tmp_path / name, {"a/file": "text", "key": name}))
        return context_checksum(folder, without={folder / "key"})

    same = [lambda at: os.utime(at / "a/file", (0, 0)), lambda at: (at / "a/file").chmod(0o664)]
    others = [
        lambda at: (at / "a/file").write_text("next"),
        lambda at: (at / "a/file").chmod(0o755),
        lambda at: (at / "a").rename(at / "b"),
        lambda at: (at / "empty").mkdir(),
        lambda at: (at / "link").symlink_to("a"),
        lambda at: (at / "link").symlink_to("absent"),
    ]
    found = [checksum("plain"), *(checksum(str(number), change) for number, change in enumerate(same + others))]
    assert (len(set(found[:3])), len(set(found))) == (1, 1 + len(others))


@pytest.mark.parametrize("given", ["team/tasks", "example.com", "example.com/a:1", "me:hunter2@example.com/a"])
def test_a_registry_must_name_its_host_and_no_credential(given):
    with pytest.raises(SetupError, match="registry: give") as refusal:
        make_bench("harbor", f"registry={given}")
    assert "hunter2" not in str(refusal.value)


def test_a_registry_is_taken_as_people_write_it():
    assert make_bench("harbor", "registry= https://Example.com:5000/Team/a/").settings.registry == (
        "example.com:5000/team/a"
    )


def test_nothing_is_pushed_or_pruned_on_a_guess(project):
    project.agentbench("images", "push", "harbor", "--demo").refused("no registry to push to")
    project.agentbench("images", "prune", "--param=limit=1").refused("Say whose images")
