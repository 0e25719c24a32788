"""Shell programs that run inside a container. They keep to what dash and BusyBox have."""

# This shell stays, leading the session and bearing the mark, whatever the command does to its own environment.
# It prints the mark last, so that output that a broken connection has cut short can be told from the whole.
WRAPPER = r"""
if cd -- "$0"; then unset OLDPWD; "$@"; code=$?; else code=126; fi
true 2>/dev/null >"/dev/shm/.$AGENTBENCH_COMMAND-$code"
printf '\001%s' "$AGENTBENCH_COMMAND"
exit $code
"""

# Ends as the command with the mark $0 did. Docker reports 126 for any command whose output it could not deliver.
EXIT_AS_NOTED = """for note in /dev/shm/."$0"-*; do [ -e "$note" ] && exit "${note##*-}"; done; exit 126"""

# Stops every process that bears the mark $0, or whose parent or session leader does; then kills them all.
KILL_TREE = """
found=' ' before=
until [ "$found" = "$before" ]; do
    before=$found
    marked=$(grep -ls "$0" /proc/[0-9]*/environ)
    for file in /proc/[0-9]*/stat; do
        {read_stat}
        case $found in
            *" $pid "*) continue ;;
            *" $2 "* | *" $4 "*) ;;
            *) case $marked in *"/$pid/"*) ;; *) continue ;; esac ;;
        esac
        kill -STOP "$pid"
        found="$found$pid "
    done
done
[ "$found" = ' ' ] || kill -KILL $found
"""

# The kernel's count of the processes that it has killed for lack of memory, in cgroup v2 or v1.
MEMORY_KILLS = "grep -hs '^oom_kill ' /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control"

# Each process as ID:START, since IDs are used again.
LIST = """
for file in /proc/[0-9]*/stat; do
    {read_stat}
    printf ' %s ' "$pid:${20}"
done 2>/dev/null
"""

# Kills every process that is not in the list $0, until a pass finds none.
KILL_OTHERS = """
found=yes
while [ "$found" ]; do
    found=
    for file in /proc/[0-9]*/stat; do
        {read_stat}
        case "$0 $$ $PPID " in *" $pid:${20} "* | *" $pid "*) continue ;; esac
        kill -KILL "$pid"
        [ "$1:${18}" = Z:1 ] || found=yes
    done
done 2>/dev/null
"""

# Sets $pid, and $1 onwards to the fields after the name, which may hold spaces, brackets and line breaks.
_READ_STAT = """stat=; while read -r line; do stat="$stat$line "; done <"$file"; [ "$stat" ] || continue
        pid=${stat%% *}; set -- ${stat##*) }"""
KILL_TREE, LIST, KILL_OTHERS = (text.replace("{read_stat}", _READ_STAT) for text in (KILL_TREE, LIST, KILL_OTHERS))
