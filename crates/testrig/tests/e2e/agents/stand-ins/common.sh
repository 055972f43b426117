# shellcheck shell=sh
# What the stand-ins share. Each keeps its state under $STAND_INS, where tests read it.
set -eu

tool=${0##*/}
state=$STAND_INS/$tool
mkdir -p "$state"
printf '%s\n' "$tool $*" >>"$STAND_INS/calls"

# Once a test has asked for it, calls are counted, and the one that it chose hangs at its end.
count_call() {
    echo >>"$STAND_INS/counted"
    if [ "$(wc -l <"$STAND_INS/counted")" -eq "$(cat "$STAND_INS/stop-after")" ]; then
        touch "$STAND_INS/paused"
        sleep 600
    fi
}
[ ! -e "$STAND_INS/stop-after" ] || trap count_call EXIT

# helper NAME ARGUMENT...: the parts of the stand-ins that are written in Python.
helper() {
    script=$(dirname "$(realpath "$0")")/$1.py
    shift
    python3 -S -B "$script" "$@"
}

die() {
    echo "$*" >&2
    exit 1
}

# accept 'FLAG...' ARGUMENT...: refuses any other flag. The last other argument is $operand.
accept() {
    known=" $1 " flags='' operand=''
    shift
    for argument; do
        case $argument in
        --) ;;
        -*)
            case $known in *" ${argument%%=*} "*) ;; *) die "Error: unknown flag: ${argument%%=*}" ;; esac
            flags="$flags$argument
"
            ;;
        *) export operand="$argument" ;;
        esac
    done
}

has_flag() { printf %s "$flags" | grep -q -e "^$1=" -e "^$1\$"; }

flag() { printf %s "$flags" | sed -n "s/^$1=//p"; }

# Hangs at a point that the test chose, so that it can kill the agent there.
pause_at() {
    if [ -e "$STAND_INS/pause-at-$1" ]; then
        mv "$STAND_INS/pause-at-$1" "$STAND_INS/paused"
        sleep 600
    fi
}

# Fails once at a point that the test chose, with the test's message.
fail_at() {
    if [ -e "$STAND_INS/fail-at-$1" ]; then
        cat "$STAND_INS/fail-at-$1" >&2
        rm "$STAND_INS/fail-at-$1"
        exit 1
    fi
}
