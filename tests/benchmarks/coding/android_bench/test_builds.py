"""Builds shaped like the published tasks': large heaps, jcenter(), hosts that are gone, and a wrapper that moves."""

import shutil
import subprocess
import threading

import pytest

from pytest_agentbench.benchmarks.coding.android_bench.settings import AndroidBenchSettings
from pytest_agentbench.benchmarks.coding.android_bench.verifier import Verification
from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.runtime.containers import OutOfMemory
from tests.benchmarks.coding.android_bench import hosts, quick
from tests.benchmarks.coding.android_bench.models import SUBMIT, bash, following

GIB = 1024
HOG = "python3 -c 'b\"x\" * 2**29' || exit 1\n"
HOGGING = {"build.gradle": quick.BUILD + HOG}
SMALL = {"memory_mb": 128}
PROPERTIES = "gradle/wrapper/gradle-wrapper.properties"
OLD_WRAPPER = "networkTimeout=600000\ndistributionUrl=gradle-8.4-bin.zip\n"
NEW_WRAPPER = "networkTimeout=600000\ndistributionUrl=https\\://services.gradle.org/distributions/gradle-%s-bin.zip\n"
GRADLEW = '#!/bin/sh\nexec java -cp gradle/wrapper/gradle-wrapper.jar org.gradle.wrapper.GradleWrapperMain "$@"\n'
SET_UP = [
    "ln -s /opt/gradle/lib/gradle-launcher-*.jar /opt/gradle/lib/start.jar",
    "(cd gradle/wrapper && jar xf $(find /opt/gradle/lib -name 'gradle-wrapper-main-*.jar') gradle-wrapper.jar)",
]
TRUST = "keytool -importcert -noprompt -cacerts -storepass changeit -file hosts/cert.pem"
NAME_THE_HOSTS = f"echo 127.0.0.1 {' '.join(hosts.NAMES)} >>/etc/hosts\n"
# In the harness, the stand-in's names lead to its port and count as public. No other name resolves.
CONFTEST = """
import socket
from pytest_agentbench.runtime import proxy

def resolve(host, port, *args, real=socket.getaddrinfo, **more):
    if host not in (*%r, "127.0.0.1"):
        raise socket.gaierror(socket.EAI_NONAME, "unknown")
    return real("127.0.0.1", %d if port == 443 else port, *args, **more)

socket.getaddrinfo, proxy._is_public = resolve, lambda number: True
"""
# Gradle 9 has no jcenter(), so there its address is given in a way that no reader of the script can find.
RESOLVE = """
def fetch(name) { configurations.detachedConfiguration(dependencies.create("g:$name:1")).singleFile.name }
def (jcenterUrl, unknownUrl, goneUrl) = ['https://jcenter.bintray.com/', 'https://unknown.test/', 'https://gone.test/']
repositories {
    maven { url = 'https://maven.pkg.jetbrains.space/public/p/compose/dev' }
    maven { url = 'https' + '://oss.sonatype.org/content/repositories/snapshots' }
    maven { url = unknownUrl }
    maven { url = goneUrl }
    if (gradle.gradleVersion < '9') jcenter() else maven { url = jcenterUrl }
    mavenCentral()
}
if (hasProperty('library')) println "FETCHED ${fetch(library)}"
"""


@pytest.mark.parametrize(
    ("given", "total", "workers", "limit"),
    [
        (None, 100 * GIB, 1, 90 * GIB),
        (None, 100 * GIB, 3, 30 * GIB),
        (None, 100 * GIB, 64, 8 * GIB),
        (None, 5000, 2, 4500),
        (None, None, 64, 32 * GIB),
        (512, 100 * GIB, 1, 512),
    ],
)
def test_the_memory_limit_is_a_workers_share_of_the_machine(given, total, workers, limit):
    assert AndroidBenchSettings(memory_mb=given).memory_limit(total, workers) == limit


@pytest.mark.docker
def test_a_container_gets_the_default_limit_of_its_engine(verify, docker):
    show = "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes"
    verify(quick.FIX, files={"validate.sh": f"{show}; true"})
    expected = int(docker.engine.api.info()["MemTotal"] // 2**20 * 0.9)
    assert verify.notes.details["memory_mb"] == expected
    assert str(expected * 2**20) in verify.notes.files["validate.log"].decode()


@pytest.mark.docker
@pytest.mark.parametrize("golden", [quick.FIX, None])
def test_a_patch_that_alone_runs_out_of_memory_fails(verify, golden):
    verdict = verify(quick.FIX | HOGGING, SMALL, golden=golden)
    assert (verdict.status, "out_of_memory" in verdict.flags) == ("AGENT_FAILED_BUILD", True)
    assert verify.notes.details["solved"]["status"] == ("PASSED" if golden else "AGENT_FAILED_TEST")


@pytest.mark.docker
@pytest.mark.parametrize("golden", [quick.FIX, None])
def test_tests_that_run_out_of_memory_with_any_patch_give_no_score(verify, golden):
    with pytest.raises(InfraError, match=r"fails: it ran out of memory\. Raise memory_mb"):
        verify(quick.FIX, SMALL, golden=golden, hidden={"app/src/test/fixed.sh": HOG})


@pytest.mark.docker
def test_the_oracles_own_lack_of_memory_is_a_plain_failure(verify):
    verdict = verify(quick.FIX | HOGGING, SMALL, agent="oracle", golden=quick.FIX | HOGGING)
    assert verdict.reason.startswith("A process was killed for lack of memory.")
    assert "solved" not in verify.notes.details


@pytest.mark.docker
def test_a_patch_that_only_looks_killed_is_not_checked_after_a_pass(verify):
    assert verify(quick.FIX).passed
    verdict = verify({"build.gradle": "echo Gradle build daemon disappeared; kill -9 $$"})
    assert (verdict.status, "out_of_memory" in verdict.flags) == ("AGENT_FAILED_BUILD", False)
    assert "solved" not in verify.notes.details


@pytest.mark.docker
def test_a_container_that_ends_whole_for_lack_of_memory_is_checked_too(verify, monkeypatch):
    def end_once(_):
        monkeypatch.setattr(Verification, "_build", build)
        raise OutOfMemory("Pod p ran out of memory.")

    build = Verification._build
    monkeypatch.setattr(Verification, "_build", end_once)
    verdict = verify(quick.FIX)
    assert (verdict.status, verify.notes.details["solved"]["status"]) == ("AGENT_FAILED_BUILD", "PASSED")


def write_gradle_task(project, build="", *, golden=quick.FIX, set_up=(), launch=None):
    """Real Gradle, started by its real wrapper. validate.sh judges it, which takes no further build."""
    root = project.path / "tasks"
    files = {
        "gradlew": GRADLEW,
        PROPERTIES: OLD_WRAPPER,
        ".gitignore": ".gradle\nbuild\n",
        "settings.gradle": "",
        "gradle.properties": "org.gradle.jvmargs=-Xmx1g -XX:+UseSerialGC\n",
        "build.gradle": f"tasks.register('assembleDebug')\n{build}",
    }
    quick.write_task(
        root,
        hidden=None,
        golden=quick.diff(golden, quick.FILES | files),
        required=(),
        files={"validate.sh": f"grep -q right {quick.VALUE}"},
        commands={"before_build": [*SET_UP, *set_up], "build": ["./gradlew assembleDebug"]},
        testing_type="BUILD",
    )
    quick.lay(root / "project", files)
    (root / "project/gradle/wrapper/gradle-8.4-bin.zip").write_bytes(hosts.distribution("8.4"))
    if launch:
        quick.lay(root, {"launch_scripts/project.sh": launch})


def artifact(project, name):
    return max(project.path.glob(f"run/details/*/*/*/artifacts/{name}")).read_text()


@pytest.mark.docker
def test_a_killed_gradle_daemon_gives_no_score_until_a_resume_with_more_memory(project, docker, scripted):
    write_gradle_task(project, "def heap = (1..600).collect { new byte[1 << 20] }")
    model = scripted(following(bash(f"echo right >{quick.VALUE}; {HOG}"), SUBMIT))
    run = project.pytest(*quick.flags(docker.gradle_image, memory_mb=400), *model.flags)
    result = project.results()["quick"]
    assert (result["status"], result["blame"], result["score"]) == ("INFRA_FAILURE", "infra", None), run
    assert "Raise memory_mb, or run fewer workers" in result["message"]
    assert "daemon disappeared" in artifact(project, "build-1.log")

    run = project.pytest(*quick.flags(docker.gradle_image), *model.flags, "--bench-resume")
    result = project.results()["quick"]
    assert (result["status"], len(model.requests)) == ("PASSED", 2), run
    assert "out_of_memory" in result["flags"]  # for the agent's own command


@pytest.fixture
def stand_in(project):
    """The hosts, for the harness. The task's project gets their certificate, and the script that serves them."""
    (folder := project.path / "tasks/project/hosts").mkdir(parents=True)
    names = "subjectAltName=" + ",".join(f"DNS:{name}" for name in hosts.NAMES)
    request = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=hosts -addext {names} -keyout key.pem -out cert.pem"
    subprocess.run(request.split(), cwd=folder, check=True, capture_output=True)
    shutil.copy(hosts.__file__, folder)
    with hosts.listen(folder) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        project.write("conftest.py", CONFTEST % (hosts.NAMES, server.server_port))
        project.env |= {"SSL_CERT_FILE": str(folder / "cert.pem"), "no_proxy": "*"}
        yield server
        server.shutdown()


def said_to(model):
    return [message["content"] for message in model.requests[-1].json["messages"] if message["role"] == "tool"]


@pytest.mark.docker
def test_an_agent_resolves_from_jcenter_after_hosts_that_are_gone_or_refused(project, docker, scripted, stand_in):
    write_gradle_task(project, RESOLVE, set_up=[TRUST])
    project.write("tasks/project/build-logic/src/main/kotlin/Repositories.kt", 'maven("https://gone.test/")')
    model = scripted(following(bash("./gradlew -q assembleDebug -Plibrary=new"), SUBMIT))
    run = project.pytest(*quick.flags(docker.gradle_image, agent_network="packages"), *model.flags)
    assert "FETCHED new-1.jar" in said_to(model)[0], run
    assert {host: list(counts) for host, counts in project.results()["quick"]["details"]["hosts"].items()} == {
        "maven.pkg.jetbrains.space": ["failed"],
        "oss.sonatype.org": ["failed"],
        "unknown.test": ["refused"],
        "gone.test": ["failed"],
        "jcenter.bintray.com": ["reached"],
        "repo1.maven.org": ["reached"],
    }


@pytest.mark.docker
def test_an_agent_moves_the_wrapper_and_github_stays_closed(project, docker, scripted, stand_in):
    launch = f"{NAME_THE_HOSTS}python3 hosts/hosts.py >/dev/null 2>&1"
    write_gradle_task(project, golden=quick.FIX | {PROPERTIES: NEW_WRAPPER % "8.7"}, set_up=[TRUST], launch=launch)
    move = f"echo right >{quick.VALUE}; printf %s '{NEW_WRAPPER % '8.7'}' >{PROPERTIES}; ./gradlew assembleDebug"
    look = """echo 'class A { public static void main(String[] url) throws Exception {
        new java.net.URL(url[0]).openStream().transferTo(System.out); } }' >/tmp/A.java
        java /tmp/A.java https://github.com/owner/app/pull/1.diff"""
    model = scripted(following(bash(move), bash(look), SUBMIT))
    run = project.pytest(*quick.flags(docker.gradle_image, agent_network="packages"), *model.flags)
    moved, looked = said_to(model)
    assert "BUILD SUCCESSFUL" in moved, run
    assert "response code: 403" in looked
    assert stand_in.asked == [
        "services.gradle.org/distributions/gradle-8.7-bin.zip",
        f"github.com{hosts.RELEASES}/v8.7.0/gradle-8.7-bin.zip",
        f"{hosts.ASSETS}/gradle-8.7-bin.zip",
    ]
    result = project.results()["quick"]
    assert (result["status"], set(result["flags"]) & {"tampered", "test_hooks"}) == ("PASSED", set()), run
    assert "Downloading https://services.gradle.org/distributions/gradle-8.7" in artifact(project, "build-1.log")


@pytest.mark.docker
@pytest.mark.parametrize(("version", "is_up", "blame"), [("8.7", False, "infra"), ("99", True, "agent")])
def test_a_version_that_does_not_arrive_is_the_agents_fault_only_if_it_does_not_exist(
    project, docker, stand_in, version, is_up, blame
):
    launch = NAME_THE_HOSTS + ("python3 hosts/hosts.py >/dev/null 2>&1" if is_up else "")
    write_gradle_task(project, golden={PROPERTIES: NEW_WRAPPER % version}, set_up=[TRUST], launch=launch)
    run = project.pytest(
        *quick.flags(docker.gradle_image, verifier_network="bridge", max_reruns=0), "--bench-agent=oracle"
    )
    result = project.results()["quick"]
    assert (result["status"], result["blame"]) == ("AGENT_FAILED_BUILD", blame), run
    assert ("Connection refused" in artifact(project, "build-1.log")) != is_up
    assert f"Downloading https://services.gradle.org/distributions/gradle-{version}-" in artifact(
        project, "build-1.log"
    )
