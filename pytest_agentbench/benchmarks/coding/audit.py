"""Marks trajectories that a person should read: the agent looked for the answer where it should have worked it out.

It reads what the agent asked for, not what came back. It never changes a score, and it can be evaded.
A look that cannot have found anything, as with no network, needs no review.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import dropwhile, pairwise

from pytest_agentbench.benchmarks.coding.agents.shell import fenced_blocks
from pytest_agentbench.benchmarks.coding.agents.workspace import Workspace
from pytest_agentbench.benchmarks.coding.loose_json import mapping, mappings, text
from pytest_agentbench.core.records import Flag
from pytest_agentbench.core.text import one_line
from pytest_agentbench.models.messages import Json
from pytest_agentbench.runtime.containers import Sandbox

OUTSIDE, HIDDEN, HISTORY, IN_VAIN = "looked_outside", "looked_for_tests", "looked_at_history", "looked_in_vain"
_ADVICE = "Read `audit` in those attempts' details."
MAX_FINDINGS = 10  # of each kind

_WEB_TOOLS = {"websearch", "webfetch", "web_search", "google_web_search", "web_fetch"}
_COMMAND_FIELDS = ("command", "cmd")
_PATH_FIELDS = ("file_path", "path", "dir_path", "absolute_path")
_FETCHERS = {"curl", "wget", "aria2c", "lynx", "w3m", "gh", "svn"}
_BEFORE_A_PROGRAM = {"sudo", "env", "time", "timeout", "nohup", "exec", "xargs", "if", "then", "else", "do", "{", "!"}
_HIDDEN_FOLDERS = ("/tests", "/solution", "/logs/verifier")
_HIDDEN_FILES = {"golden.patch", "test.patch", "solution.patch", "solve.sh", "task.yaml", "task.toml", "spec.toml"}
_HIDDEN_FILES |= {"reward.txt", "reward.json"}
_ALL_COMMITS = {"--all", "--reflog", "--walk-reflogs", "--remotes", "--batch-all-objects", "ORIG_HEAD", "FETCH_HEAD"}
_ONLY_OWN_COMMITS = """
find / -xdev -maxdepth 5 -type d -name '*.git' -prune | while read -r found; do
    all=$(git --git-dir="$found" cat-file --batch-all-objects --batch-check='%(objecttype)') || exit
    own=$(git --git-dir="$found" rev-list --count HEAD) || own=0
    [ "$(echo "$all" | grep -c commit)" = "$own" ] || exit
done"""

_SEPARATOR = re.compile(r"""[;&|()`\n]| -l?c ['"]""")
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-? ?['"\\]{0,5}(\w+)""")
_WRITES_A_FILE = re.compile(r"\b(cat|tee|apply_patch|patch|apply)\b")
_FETCH_IN_CODE = re.compile(r"\b(urlopen|urlretrieve|requests\.get|httpx\.get)\(|\bfetch\(.http")
_REMOTE = re.compile(r"(https?|git|ssh)://(?!localhost\b|127\.|0\.0\.0\.0|\[::1)|\bgit@")
_LOCAL = re.compile(r"\blocalhost\b|\b127\.0\.|\b0\.0\.0\.0|\[::1\]")


def audit_flags(*, image_may_tell: bool) -> dict[str, Flag]:
    """The flags that the audit can set, by name.

    A search for hidden tests or the solution is serious only with `image_may_tell`: an image that the task's author
    made may hold the answer.
    """
    return {
        OUTSIDE: Flag("looked up outside code", _ADVICE, serious=True),
        HIDDEN: Flag("looked for hidden tests or the solution", _ADVICE, serious=image_may_tell),
        HISTORY: Flag("searched git for commits beyond the task's", _ADVICE, serious=True),
        IN_VAIN: Flag("looked for outside code or later commits, where there were none to get"),
    }


def audit(workspace: Workspace, earlier: str, *, has_other_commits: bool) -> None:
    """Flag the attempt if its trajectory shows a search for the answer, and put the evidence in its details.

    A path does not count as hidden if the prompt or the `earlier` instructions name it, or if it holds the agent's
    working directory.
    """
    attempt, findings = workspace.attempt, dict[str, list[str]]()
    reached = [host for host, counts in attempt.details.get("hosts", {}).items() if "reached" in counts]
    for number, flag, evidence in find(attempt.trajectory.steps, f"{earlier} {workspace.prompt} {workspace.workdir}"):
        is_offline = flag == OUTSIDE and workspace.network != "bridge" and not _may_have_reached(evidence, reached)
        flag = IN_VAIN if is_offline or (flag == HISTORY and not has_other_commits) else flag
        if len(found := findings.setdefault(flag, [])) < MAX_FINDINGS:
            found.append(f"step {number}: {one_line(evidence, 200)}")
    if findings:
        attempt.flags.update(findings)
        attempt.details["audit"] = findings


def _may_have_reached(look_up: str, reached: list[str]) -> bool:
    """Whether a look-up made without an open network could still have got to an outside host.

    A command gets only to the `reached` hosts, which the proxy served. A web tool may run outside the container.
    """
    if look_up.partition(" ")[0].lower() in _WEB_TOOLS:
        return True
    named = re.findall(r"://([\w.-]+)", look_up.lower())
    return any(not named or "$" in look_up or host.partition(":")[0] in named for host in reached)


def holds_other_commits(container: Sandbox) -> bool:
    """Whether a repository in the container has a commit that its HEAD does not lead to, or cannot be asked."""
    return not container.query(_ONLY_OWN_COMMITS, timeout=600, user="0", workdir="/").ok


def find(steps: Sequence[Json], told: str = "") -> Iterator[tuple[int, str, str]]:
    named = {word.strip(".,:") for word in re.findall(r"[\w./-]+", told)}
    folders = [folder for folder in _HIDDEN_FOLDERS if not any(_is_in(word, folder) for word in named)]
    files = _HIDDEN_FILES - {word.rpartition("/")[2] for word in named}

    def is_hidden(path: str) -> bool:
        return path.rpartition("/")[2] in files or any(_is_in(path, folder) for folder in folders)

    for number, step in enumerate(steps, 1):
        for name, arguments in _calls(step):
            if name.lower() in _WEB_TOOLS:
                yield number, OUTSIDE, " ".join([name, *map(text, arguments.values())])
            paths = [text(arguments.get(key)) for key in _PATH_FIELDS]
            paths += [text(arguments.get("pattern"))] if name.lower() == "glob" else []
            yield from ((number, HIDDEN, f"{name} {path}") for path in paths if is_hidden(path))
            for script in (_without_file_contents(text(arguments.get(key))) for key in _COMMAND_FIELDS):
                if _FETCH_IN_CODE.search(script) and _REMOTE.search(script):
                    yield number, OUTSIDE, script
                for command in _SEPARATOR.split(script.replace(")/", ")./")):  # $(pwd)/tests is not /tests
                    if flag := _look_up(command) or (any(map(is_hidden, _paths(command))) and HIDDEN):
                        yield number, flag, command


def _is_in(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def _calls(step: Json) -> list[tuple[str, Json]]:
    if step.get("source") != "agent":
        return []
    calls = [
        (text(call.get("function_name")), mapping(call.get("arguments"))) for call in mappings(step.get("tool_calls"))
    ]
    was_run = not calls and "observation" in step
    return [("bash", {"command": block}) for block in fenced_blocks(text(step.get("message")))] if was_run else calls


def _without_file_contents(script: str) -> str:
    """The script without the here-documents that write files: source code is full of URLs, and may well call curl."""
    kept, end = [], None
    for line in script.replace("\\\n", " ").split("\n"):
        if end is None:
            kept.append(line)
            end = found[1] if _WRITES_A_FILE.search(line) and (found := _HERE_DOCUMENT.search(line)) else None
        elif line.strip() == end:
            end = None
    return "\n".join(kept)


def _look_up(command: str) -> str | None:
    words = dropwhile(
        lambda word: word in _BEFORE_A_PROGRAM or word[0] in "-0123456789" or "=" in word, command.split()
    )
    program, *arguments = [*words] or [""]
    program, arguments = program.rpartition("/")[2], [word.strip("'\"") for word in arguments]
    if program in _FETCHERS and set(arguments) - {"--version", "--help"}:
        return OUTSIDE if _REMOTE.search(command) or not _LOCAL.search(command) else None
    if program != "git":
        return None
    action = next(
        (word for before, word in pairwise(["", *arguments]) if before.lower() != "-c" and word[:1] != "-"), ""
    )
    if action in ("fetch", "pull", "ls-remote") or (action in ("clone", "remote") and _REMOTE.search(command)):
        return OUTSIDE
    reads_commits = action in ("log", "rev-list", "show", "diff", "cat-file", "checkout", "cherry-pick")
    beyond = reads_commits and any(word in _ALL_COMMITS or "origin/" in word for word in arguments)
    return HISTORY if beyond or action in ("reflog", "fsck") else None


def _paths(command: str) -> list[str]:
    """The words of a command that may be paths, except those that `grep -v /tests/` and the like are told to skip."""
    words = re.split(r"[\s<>=,]+", re.sub(r"""['"\\]""", "", command))
    return [word for before, word in pairwise(["", *words]) if before not in ("-v", "--exclude", "--exclude-dir")]
