# The two functions that a community task's validate.sh calls. A script may also set CHECK_FAILED itself.
CHECK_FAILED=${CHECK_FAILED:-0}

# Usage, right after a check: validate NAME [--fail MESSAGE] [--pass MESSAGE]
validate() {
    local status=$? name=$1 outcome=pass message=
    [ "$status" = 0 ] || outcome=fail CHECK_FAILED=1
    while [ $# -gt 1 ]; do
        [ "$1" != "--$outcome" ] || message=$2
        shift
    done
    echo "$outcome: $name $message"
}

validate_finalize() {
    [ "$CHECK_FAILED" = 0 ]
    exit
}
