"""Shell programs that run in a pod. They use a BusyBox of our own, which nothing in the pod can change."""

import shlex
from collections.abc import Mapping, Sequence
from shlex import quote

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
    """An empty volume begins with what the image has in its place."""
    return f"""PATH={PATH}; rmdir {VOLUME}/lost+found 2>/dev/null
[ ! -d {quote(folder)} ] || [ "$(ls -A {VOLUME})" ] || cp -aT {quote(folder)} {VOLUME}"""


def become(words: Sequence[str], user: str, env: Mapping[str, str], folder: str) -> str:
    """The shell becomes this command, in a session of its own, with these variables alone."""
    variables = shlex.join(f"{name}={value}" for name, value in env.items())
    return f"""user={quote(user)} program={quote(words[0])} search={quote(env["PATH"])}; cd {quote(folder)} || exit 126
{_FIND_USER}\n{_FIND_PROGRAM}\n{_CHOOSE_SWITCH}
exec env -i "HOME=${{home:-/}}" {variables} {PATH}/setsid "$@" "$program" ${{name:+--}} {shlex.join(words[1:])}"""


def command(note: str, becoming: str, *, stdin: bool) -> str:
    """Run a command once, however often this is sent. Its status is noted, in case the connection does not last."""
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
    """Prints how the command ended, unless it runs. One whose shell has ended and left no status was killed."""
    return f"""note={note}; {_FREE}
for pid in $(cat $note); do grep -q '^State:.[^ZX]' /proc/$pid/status && [ ! -s $note.code ] && return; done
grep . $note.code || echo 137"""


def restart(becoming: str) -> str:
    """End every process, and start the sandbox's own command. When that ends, so does all else.

    This shell is given time to end first, or it would be sent again, and a short command would run twice.
    """
    return f"""kill -KILL -1; rm -rf {ENDED}; chmod a+rw /dev/kvm 2>/dev/null
( ( {becoming} ); echo $? >{ENDED}; [ -e /proc/$$ ] && sleep 1; kill -KILL -1 ) </dev/null >/proc/1/fd/1 2>&1 &"""
