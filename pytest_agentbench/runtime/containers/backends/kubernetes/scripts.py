"""Shell programs that run in a pod, with the code that prepares their input and reads their output.

They use a BusyBox of our own, which nothing in the pod can change.
"""

import gzip
import io
import shlex
import tarfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from shlex import quote
from typing import IO, Any

TOOLS, NOTES, VOLUME = "/.agentbench", "/.agentbench-notes", "/.agentbench-volume"
BUSYBOX, PATH = f"{TOOLS}/busybox", f"{TOOLS}/bin"
ENDED = f"{NOTES}/ended"  # holds the exit status of the sandbox's own command
_HAS_ENDED = f"[ -f {ENDED} ] && [ -s {ENDED} ]"
HOW_IT_ENDED = f"{_HAS_ENDED} && head -c 9 {ENDED}"

INSTALL = f"/bin/busybox cp /bin/busybox {BUSYBOX} && {BUSYBOX} mkdir -p {PATH} && {BUSYBOX} --install -s {PATH}"

# No signal from inside reaches the first process. It never forks, so it outlives a fork bomb, and it reaps orphans:
# at the next second, if their signal came just before `read`.
INIT = f"""PATH={PATH}; mkfifo {NOTES}/never; exec 3<>{NOTES}/never; rm {NOTES}/never
trap : CHLD; while :; do read -t 1 -r _ <&3; wait; done"""

# Each path after the time at which its inode last changed, which no program can set. No path holds two slashes.
LIST_FILES = "find / -xdev -print0 | xargs -0 stat -c '%z|%n//' 2>/dev/null | gzip -1"
LIST_IMAGE = f"PATH={PATH}; {LIST_FILES} >{TOOLS}/listing && mv {TOOLS}/listing {TOOLS}/image"
AWAIT_LISTING = f"""for _ in $(seq 3000); do [ -e {TOOLS}/image ] && break; sleep 0.2; done; cat {TOOLS}/image"""

# A runtime may stop reading a broken connection's output and leave it open. Ending the first `cat` frees the command.
_DRAIN = """{ ( read -r pid _ </proc/self/stat; echo $pid >>$note.cats; exec cat )
    exec cat >/dev/null 2>&1; } 2>/dev/null"""
_FREE = "{ kill -KILL $(cat $note.cats); rm $note.cats; } 2>/dev/null"
_FIND_USER = """while IFS=: read -r name _ uid _ _ home _; do
    case ${user%%:*} in "$name" | "$uid") break ;; esac; name= home=
done 2>/dev/null </etc/passwd"""
# Here, since a BusyBox may prefer a program of its own.
_FIND_PROGRAM = """IFS=:; for folder in $search; do
    case $program in */*) break ;; esac
    [ -f "$folder/$program" ] && [ -x "$folder/$program" ] && program=$folder/$program
done; unset IFS
case $program in */*) ;; *) echo "$program: not found" >&2; exit 127 ;; esac"""
_CHOOSE_SWITCH = f"""if [ "$name" ]; then set -- {PATH}/start-stop-daemon -Sq -p {TOOLS}/none -c "$user" -x
else case $user in *:*) ;; *) user=$user:0 ;; esac; set -- {PATH}/nsenter -S "${{user%:*}}" -G "${{user#*:}}" --
fi"""


def seed(folder: str) -> str:
    """A script that fills an empty volume with what the image has in the folder that the volume will hide."""
    return f"""PATH={PATH}; rmdir {VOLUME}/lost+found 2>/dev/null
[ ! -d {quote(folder)} ] || [ "$(ls -A {VOLUME})" ] || cp -aT {quote(folder)} {VOLUME}"""


def become(words: Sequence[str], user: str, env: Mapping[str, str], folder: str) -> str:
    """A script that replaces its shell with this command, in a new session and with only these variables."""
    variables = shlex.join(f"{name}={value}" for name, value in env.items())
    return f"""user={quote(user)} program={quote(words[0])} search={quote(env["PATH"])}; cd {quote(folder)} || exit 126
{_FIND_USER}\n{_FIND_PROGRAM}\n{_CHOOSE_SWITCH}
exec env -i "HOME=${{home:-/}}" {variables} {PATH}/setsid "$@" "$program" ${{name:+--}} {shlex.join(words[1:])}"""


def command(note: str, becoming: str, *, stdin: bool) -> str:
    """A script that runs a command once, however often it is sent. It saves the status, as the connection may break."""
    hanging_up = "" if stdin else f"exec 6<&0 </dev/null; {{ cat; {_FREE}; }} <&6 >/dev/null 2>&1 & exec 6<&-"
    return f"""{_HAS_ENDED} && exit
note={note}; [ -e $note ] && ready && exit; echo $$ 2>/dev/null >$note; ready
{hanging_up}
{{ {{ {{
    read -r pid _ </proc/self/stat; echo "$pid" >>$note
    ( exec 2>&5 5>&-; {becoming} )
    code=$?; echo $code >$note.code; finish $code 2>&5
}} 5>&1 2>/dev/null >&3 3>&- | {{ {_DRAIN}; }} >&2 3>&-; }} 3>&1 | {_DRAIN}; }}"""


def status(note: str) -> str:
    """A script that prints a command's exit status, or nothing while it runs. No saved status means it was killed."""
    return f"""note={note}; {_FREE}
for pid in $(cat $note); do grep -q '^State:.[^ZX]' /proc/$pid/status && [ ! -s $note.code ] && return; done
grep . $note.code || echo 137"""


def restart(becoming: str) -> str:
    """A script that ends every process and starts the sandbox's main command. When that ends, so does all else.

    The script is given time to exit first. If it were killed it would be retried, and a short command would run twice.
    """
    return f"""kill -KILL -1; rm -rf {ENDED}; chmod a+rw /dev/kvm 2>/dev/null
( ( {becoming} ); echo $? >{ENDED}; [ -e /proc/$$ ] && sleep 1; kill -KILL -1 ) </dev/null >/proc/1/fd/1 2>&1 &"""


class _Blocks(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._rest = blocks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        self._rest = self._rest or memoryview(next(self._blocks, b""))
        size = min(len(target), len(self._rest))
        target[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


def reader(blocks: Iterable[bytes]) -> "io.BufferedReader[Any]":
    """A file object that reads from these blocks."""
    return io.BufferedReader(_Blocks(filter(None, blocks)))


def unpacking(packed: bytes | Iterable[bytes], repacked: IO[bytes], folder: str) -> str:
    """Write the archive in a form that BusyBox reads, and return the script that unpacks it from standard input.

    Each entry replaces what is in its place, unless both are folders. A link left there would redirect the files.
    """
    source, clearing = reader([packed] if isinstance(packed, bytes) else packed), []
    with (
        tarfile.open(fileobj=source, mode="r|*") as given,
        tarfile.open(fileobj=repacked, mode="w", format=tarfile.GNU_FORMAT) as plain,
    ):
        for entry in given:
            plain.addfile(entry, given.extractfile(entry) if entry.isreg() else None)
            clearing.append(f"{'folder' if entry.isdir() else 'file'} {quote(f'./{entry.name}')}")
    size = repacked.tell()
    repacked.seek(0)
    # All the input is read, and little is said, so that neither side waits for the other.
    return f"""folder() {{ [ -L "$1" ] || [ -f "$1" ] && rm -f "$1"; }}
file() {{ [ -d "$1" ] && rm -rf "$1"; }}
cd {quote(folder)} || return
{{ {"; ".join(clearing)}
:; }} 2>/dev/null
said=$(head -c {size} | {{ tar -xf - --numeric-owner 2>&1; code=$?; cat >/dev/null; exit $code; }}) && return
echo "$said" | tail -n 3 >&2; return 1"""


def changes(image: bytes, now: bytes) -> dict[str, str] | None:
    """Compare two outputs of `LIST_FILES`. None if either is lacking."""
    try:
        before, after = _times(image), _times(now)
    except (OSError, EOFError, zlib.error):
        return None
    if not (before and after):
        return None
    differing = {path for path, _ in before.items() ^ after.items()} - {"/", TOOLS, NOTES}
    return {path: "added" if path not in before else "changed" if path in after else "removed" for path in differing}


def _times(listing: bytes) -> dict[str, str]:
    entries = (entry.partition("|") for entry in gzip.decompress(listing).decode(errors="replace").split("//\n"))
    return {path: time for time, _, path in entries if path}
