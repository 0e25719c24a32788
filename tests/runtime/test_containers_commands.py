import contextlib
import os
import time

import pytest

from pytest_agentbench.core.errors import InfraError
from pytest_agentbench.runtime.containers import ContainerGone, Engine, Spec, TooLarge, process
from tests.support.project import wait_for

pytestmark = pytest.mark.docker
LONG = 120


def sleepers(container):
    """The arguments of each `sleep` but the container's own."""
    listing = container.run("cat /proc/[0-9]*/cmdline 2>/dev/null", timeout=LONG).text.split("\0")
    return sorted({listing[at + 1] for at, word in enumerate(listing) if word == "sleep"} - {"infinity"})


def test_a_command_gets_its_user_folder_variables_and_input(docker):
    container = docker.start(env={"A": "from the container"}, workdir="/usr")
    output = container.run(
        'id -un; pwd; echo "$A, $B" >&2; cat; exit 3',
        timeout=LONG,
        user="nobody",
        workdir="/tmp",
        env={"B": "$(x)"},
        stdin="é".encode(),
    )
    assert (output.code, output.text, output.ok) == (3, "nobody\n/tmp\nfrom the container, $(x)\né", False)
    assert container.run(["sh", "-c", 'pwd; cat; echo "$0"', "a b;c"], timeout=LONG).text == "/usr\na b;c\n"
    with pytest.raises(InfraError, match=r"Could not greet \(exit status 3\): nobody"):
        output.check("greet")


def test_commands_that_cannot_run_fail_like_any_other(docker):
    container = docker.start()
    assert container.run(["no-such-program"], timeout=LONG).code == 127
    assert container.run("true", timeout=LONG, workdir="/absent").code == 126
    assert container.run("echo \0", timeout=LONG).code == 126
    assert container.run("echo " + "x" * 200_000, timeout=LONG).code == 126
    assert container.run("kill -9 $$", timeout=LONG).code == 137
    with pytest.raises(InfraError, match="stranger"):
        container.run("true", timeout=LONG, user="stranger")


def test_quick_output_is_never_lost(docker):
    container = docker.start()
    assert [container.run(f"printf {n}", timeout=LONG).text for n in range(15)] == [str(n) for n in range(15)]


def test_output_is_whole_or_bounded(docker):
    container = docker.start()
    data = os.urandom(5_000_000)
    whole = container.capture("cat; echo note >&2", timeout=LONG, stdin=data)
    assert (whole.data == data, whole.text) == (True, "note\n")
    assert container.run("echo unread", timeout=LONG, stdin=data).code == 0

    cut = container.run("seq 1000000", timeout=LONG, limit=16)
    assert cut.text == "1\n2\n3\n4\n\n[6,888,880 bytes omitted]\n1000000\n"

    with pytest.raises(TooLarge, match="1,000 bytes"):
        container.capture("sleep 901 & yes", timeout=LONG, limit=1000)
    assert sleepers(container) == []


def test_lines_arrive_while_the_command_runs(docker):
    container, lines = docker.start(), []

    def take(line):
        lines.append(line)
        container.write("/seen", "")

    script = r"echo one; until [ -e /seen ]; do sleep 0.05; done; echo oops >&2; printf 'two\r\nunended'"
    output = container.stream(script, take, timeout=LONG)
    assert (lines, output.text, output.ok) == (["one", "two", "unended"], "oops\n", True)


def test_a_watch_can_end_a_silent_command(docker, monkeypatch):
    def watch():
        if sleepers(container):
            raise LookupError("enough")

    monkeypatch.setattr(process, "WATCH_SECONDS", 0.05)
    container = docker.start()
    with pytest.raises(LookupError, match="enough"):
        container.stream("sleep 900", print, timeout=None, watch=watch)
    assert sleepers(container) == []


@pytest.mark.parametrize("user", ["root", "nobody"])
def test_a_timeout_kills_the_whole_tree_and_nothing_else(docker, user):
    container = docker.start()
    container.run("sleep 900 >/dev/null 2>&1 &", timeout=LONG, user=user)
    orphans = "(setsid sleep 901 &); (env -i sleep 902 &); env -i setsid sleep 903 &"
    output = container.run(f"echo begun; trap '' TERM; {orphans} exec env -i sleep 904", timeout=2, user=user)
    assert (output.timed_out, output.ok, output.text[:6]) == (True, False, "begun\n")
    assert sleepers(container) == ["900"]


def test_a_timeout_ends_a_command_that_has_used_up_every_process(docker):
    container = docker.start(pids=20)
    hog = "import os, time\nwhile True:\n    try: os.fork()\n    except OSError: time.sleep(0.01)"
    container.write("/work", "kept")
    assert container.run(["python3", "-c", hog], timeout=1).timed_out
    assert container.run("cat /work; grep -l python /proc/[0-9]*/comm", timeout=LONG).text == "kept"


def test_a_command_returns_though_its_child_holds_its_output(docker):
    container = docker.start()
    assert container.run("sleep 900 & echo done", timeout=LONG).text == "done\n"
    assert sleepers(container) == ["900"]


def test_a_background_command_can_be_watched_awaited_and_killed(docker):
    container = docker.start()
    server = container.spawn("echo up; sleep 900")
    wait_for(lambda: server.text == "up\n")
    assert (server.running, server.wait(0)) == (True, None)
    server.kill()
    assert (server.wait(LONG).ok, server.running, sleepers(container)) == (False, False, [])
    assert container.spawn("exit 7").wait(LONG).code == 7


def test_later_processes_are_killed_and_earlier_ones_spared(docker):
    container = docker.start()
    container.run("sleep 900 >/dev/null 2>&1 &", timeout=LONG)
    before = container.processes()
    # A process chooses its own name, which the kernel prints as it is.
    rename = r"""python3 -c 'import os, time; open("/proc/self/comm", "w").write("a) \n1 (b"); time.sleep(900)'"""
    container.run(f"exec >/dev/null 2>&1; env -i setsid sleep 901 & {rename} &", timeout=LONG, user="nobody")
    wait_for(lambda: container.run("grep -qs '1 (b' /proc/[0-9]*/comm", timeout=LONG).ok)
    container.kill_others(before)
    assert sleepers(container) == ["900"]
    assert not container.run("grep -qs '1 (b' /proc/[0-9]*/comm", timeout=LONG).ok
    container.kill_all()
    assert sleepers(container) == []


def test_a_container_that_dies_is_an_infra_error_and_not_an_exit_status(docker):
    container = docker.start(command=["sh", "-c", "echo last words; exec sleep infinity"])
    with pytest.raises(ContainerGone, match=r"stopped with exit status 137\. Its log ends: last words"):
        container.stream("echo go; sleep 900", lambda line: docker.kill(container.name), timeout=LONG)
    assert (container.alive, container.why_gone().code, container.logs()) == (False, 137, "last words\n")
    with pytest.raises(ContainerGone, match="stopped"):
        container.run("true", timeout=LONG)

    docker.engine.api.remove_container(container.id)
    for use in (lambda: container.run("true", timeout=LONG), lambda: container.read("/etc/passwd")):
        with pytest.raises(ContainerGone, match="was removed"):
            use()
    assert "could not read the container's log" in container.logs()


def test_files_go_in_and_come_out(docker, tmp_path):
    container = docker.start(workdir="/usr")
    container.write("new/é b.sh", "echo hi", mode=0o755)
    assert container.run(["sh", "-c", '"/usr/new/é b.sh"'], timeout=LONG).text == "hi\n"
    assert container.read("/usr/new/é b.sh") == b"echo hi"

    (tmp_path / "in/deep").mkdir(parents=True)
    (tmp_path / "in/deep/run").write_bytes(b"\0\xff")
    (tmp_path / "in/deep/run").chmod(0o700)
    (tmp_path / "private").write_text("of this machine")
    (tmp_path / "in/link").symlink_to(tmp_path / "private")
    container.copy_in(tmp_path / "in", "/a/b")
    assert container.capture("cat /a/b/deep/run /a/b/link", timeout=LONG, user="nobody").data == b"\0\xff"
    assert container.read_folder("/a/b") == {"deep/run": b"\0\xff"}

    container.write_tar(container.read_archive("/a/b", lambda stream: stream.read()), "/tmp")
    assert container.run("test -L /tmp/b/link -a -x /tmp/b/deep/run", timeout=LONG).ok
    with pytest.raises(InfraError, match="absent"):
        container.copy_in(tmp_path / "absent", "/a")


def test_only_regular_files_come_out_and_only_up_to_the_limit(docker):
    container = docker.start()
    planted = "echo 1 >a; ln a b; ln -s /etc/passwd link; ln -s /etc dir; mkfifo pipe; truncate -s 900G /huge"
    container.run(f"mkdir /out && cd /out && {planted}", timeout=LONG).check("plant files")
    assert container.read_folder("/out") == {"a": b"1\n", "b": b"1\n"}
    assert [container.read(path) for path in ("/out/link", "/out/pipe", "/out", "/absent", "/out/a/b")] == [None] * 5
    assert container.read_folder("/absent") == container.read_folder("/out/dir") == {}
    with pytest.raises(TooLarge, match="/huge"):
        container.read("/huge", limit=1000)
    with pytest.raises(TooLarge):
        container.read_folder("/out", limit=3)


def test_written_files_replace_planted_links(docker, tmp_path):
    container = docker.start()
    container.run("mkdir /trap; ln -s /trap /tests; ln -s /trap/file /patch", timeout=LONG).check("plant links")
    (tmp_path / "test.sh").write_text("real")
    container.copy_in(tmp_path, "/tests")
    container.write("/patch", "real")
    assert container.run("ls /trap; cat /tests/test.sh /patch", timeout=LONG).text == "realreal"
    assert int(container.run("stat -c %Y /patch", timeout=LONG).text) > time.time() - 3600  # build tools look at it


@pytest.mark.parametrize("code", [0, 3, 126])
def test_a_command_that_prints_after_a_cut_keeps_its_exit_code(docker, relay, monkeypatch, code):
    monkeypatch.setenv("DOCKER_HOST", relay.env["DOCKER_HOST"])
    with contextlib.closing(Engine()) as engine, engine.start(Spec(docker.image)) as container:
        command = container.spawn(f"echo before; until [ -e /tmp/go ]; do sleep 0.1; done; echo after; exit {code}")
        wait_for(lambda: command.text)
        relay.cut(0)
        container.run("touch /tmp/go", timeout=LONG)
        done = command.wait(LONG)
    assert (done.code, done.cut, "after" in done.text) == (code, True, False)
