#!/bin/bash
# What all the job scripts share. It is sourced, and needs only bash 4.2 and the usual Unix tools.
# The file that sources it sets:
#   launch       the words that start a program on every rank
#   each_node    the words that start one once on every node
#   job          a name that no other job of this user has
# and may replace set_budget and continue_later.

# capture NAME COMMAND...: as NAME=$(COMMAND), but takes off only the last line break, since a path
# may end in one.
capture() {
    local captured
    captured=$("${@:2}" && echo .) || return
    captured=${captured%.}
    printf -v "$1" %s "${captured%$'\n'}"
}

home=''
capture home realpath -s "${BASH_SOURCE[0]%/*}/../.."
build=${LOCKSTEP_BUILD:-build}
[[ $build == /* ]] || build=$home/$build
# shellcheck source=jobs/lib/mpi.sh
source "$home/jobs/lib/mpi.sh"
readonly STOPPED=75

launch=() each_node=() job=''
defaults=()           # overrides that the user's own come after
shield=()             # words before the launcher that keep SIGTERM from it
stop_file='' made=''  # for a launcher that passes on no signal; whether this shell has made it
task=''               # the number of a sweep's task
staged='' child=''    # the folder on each node, and the launcher's process, once there is one
signals='' relayed='' # those that this shell has had, and the one that it passes on

say() { printf '%(%F %T)T job: %s\n' -1 "$*" >&2; }
refuse() {
    say "$@"
    exit 2
}
had() { [[ $signals == *" $1"* ]]; }

# set_budget: adds to `defaults` whatever makes the run stop before the time limit.
set_budget() { :; }
# continue_later REASON: the run has stopped for one of the reasons that schedulers give, and has
# made progress.
continue_later() { :; }

# Launchers answer SIGTERM and SIGINT by killing the ranks, so they get SIGUSR1, or SIGUSR2 for a
# person's wish to stop, which no job continues after. Where those would not reach the ranks, a run
# gets its STOP file, and other work is ended.
pass_on() {
    if [[ $passes_signals || ${#launch[@]} == 0 ]]; then
        kill -s "$relayed" "$child"
    elif [[ -z $stop_file ]]; then
        kill -TERM "$child"
    elif [[ -z $made && -e $stop_file ]]; then
        made=no
    elif [[ -z $made ]] && : >"$stop_file"; then
        made=yes
    fi 2>/dev/null
}

relay() {
    [[ $signals ]] || say "SIG$1: stopping"
    signals+=" $1"
    [[ $relayed == USR2 ]] || relayed=$2
    [[ -z $child ]] || pass_on
}

catch_signals() {
    trap 'relay USR1 USR1' USR1
    trap 'relay TERM USR1' TERM
    trap 'relay USR2 USR2' USR2
    trap 'relay INT USR2' INT
    trap 'relay HUP USR2' HUP
    trap '' PIPE # Ctrl-C also ends a `tee` that the output goes to
}

# supervise COMMAND...: bash runs no trap during a foreground command, so it goes to the background,
# and into a process group of its own, which signals meant for the whole job do not reach.
supervise() {
    [[ -z $signals ]] || return $STOPPED
    set -m
    "$@" </dev/null &
    child=$!
    set +m
    while kill -0 "$child" 2>/dev/null; do
        if [[ $relayed ]]; then
            # Again and again, as a launcher drops the signal while it has no ranks yet.
            pass_on
            sleep 0.5
        else
            wait "$child"
        fi
    done
    local ended=$child
    child=''
    wait "$ended"
}

# override NAME KEY PATH: sets NAME to KEY=PATH in YAML, where only an escape keeps a line break.
override() {
    local text=${3//\\/\\\\} code escape byte
    text=${text//\"/\\\"}
    for code in {1..31} 127; do
        printf -v escape '\\x%02x' "$code"
        printf -v byte %b "$escape"
        text=${text//"$byte"/"$escape"}
    done
    text=${text//$'\xc2\x85'/\\N} text=${text//$'\xe2\x80\xa8'/\\L} text=${text//$'\xe2\x80\xa9'/\\P}
    printf -v "$1" '%s="%s"' "$2" "$text"
}
# path_of KEY RECIPE [OVERRIDE...]
path_of() { "$build/lockstep" plan --path "$@"; }

# stage DISK RECIPE [OVERRIDE...]: copies the data to every node, and sets `moved` to the overrides
# that name the copies. A copy's path is $staged followed by the original's.
stage() {
    local key path parent word paths=()
    [[ $1 =~ ^/[^\"\\[:cntrl:]]*$ ]] || refuse "--stage takes an absolute path with no line break, \" or \\"
    staged=${1%/}/lockstep-$UID-$job
    for key in data.train data.val data.test; do
        capture path path_of "$key" "${@:2}" || return
        [[ $path ]] || continue
        capture parent realpath -m "${path%/*}/" || return
        path=$parent/${path##*/}
        paths+=("$path")
        override word "$key" "$staged$path"
        moved+=("$word")
    done
    say "copying the data to $staged on every node"
    supervise "${each_node[@]}" "$home/jobs/lib/stage" "$staged" "${paths[@]}"
}

# unstage OUT: the run's recipe names the originals again, so that `lockstep eval OUT` finds them.
unstage() {
    local recipe=$1/recipe.yaml text
    if [[ -f $recipe ]] && text=$(<"$recipe") && [[ $text == *"$staged"* ]]; then
        printf '%s\n' "${text//"$staged"/}" >"$recipe.tmp" && mv "$recipe.tmp" "$recipe"
    fi
    if ! "${each_node[@]}" rm -rf -- "$staged" </dev/null; then
        rm -rf -- "$staged"
        say "$staged may be left on the job's other nodes"
    fi
}

checkpoints() { printf '%s\n' "$1"/checkpoints/step-*.h5; }

# run RECIPE [OVERRIDE...]: one launch, which sets `status`, and `reason` if it stopped early.
# The summary on stdout is believed before the launcher's status, which may be that of a rank that
# it killed after another had left with 75, or from srun, 0 for ranks that it could not start.
run() {
    local file summary
    file=$(mktemp) || exit 1
    supervise "${shield[@]}" "${launch[@]}" "$build/lockstep" train "$1" "${defaults[@]}" "${@:2}" >"$file"
    status=$?
    summary=$(<"$file")
    rm -f "$file"
    [[ -z $summary ]] || printf '%s\n' "$summary"
    if [[ $summary =~ \{\"status\":\ \"stopped\",\ \"stop_reason\":\ \"([^\"]*)\" ]]; then
        status=$STOPPED reason=${BASH_REMATCH[1]}
    elif [[ $summary == *'{"status": "done"'* ]]; then
        status=0
    elif ((status == 0)); then
        status=1
    fi
    [[ $made == yes ]] || return
    rm -f -- "$stop_file"
    [[ $reason != stop_file ]] || reason=SIG$relayed
}

# decide OUT CHECKPOINTS_BEFORE
decide() {
    if [[ ! $reason =~ ^(after_minutes|SIGUSR1|SIGTERM)$ || $relayed == USR2 || -e $1/STOP ]]; then
        rm -f -- "$1/STOP" # one that came while the run was stopping would end the next launch too
        say "stopped on request; the same command continues the run"
    elif [[ $(checkpoints "$1") == "$2" ]]; then
        say "no progress was made, so the job ends here; does it need more time?"
    else
        continue_later "$reason"
    fi
}

# Sets `disk` and `command` from the leading options, and `skip` to their number.
read_options() {
    local word
    for word; do
        case $word in
        --stage) disk=${TMPDIR:-/tmp} ;;
        --stage=?*) disk=${word#*=} ;;
        --doctor) command=doctor ;;
        -*) refuse "unknown option $word; --stage[=DIR] and --doctor may come before the recipe" ;;
        *) return ;;
        esac
        skip=$((skip + 1))
    done
    refuse "no recipe; the arguments are [--stage[=DIR]] [--doctor] RECIPE [key.path=value ...]"
}

need_programs() {
    [[ -x $build/lockstep ]] || refuse "$build/lockstep is missing; run make, or set LOCKSTEP_BUILD"
}

# train [--stage[=DIR]] [--doctor] RECIPE [OVERRIDE...]
train() {
    local disk='' command=train skip=0 out word before status=0 reason='' moved=()
    need_programs
    read_options "$@"
    shift $skip
    catch_signals
    capture out path_of out "$@" || exit
    [[ $out ]] || refuse "$1: training needs \`out\`, the run's directory"
    if [[ $task ]]; then
        out=$out/task-$task
        override word out "$out"
        set -- "$@" "$word"
    fi
    if [[ $command == doctor ]]; then
        exec "${launch[@]}" "$build/lockstep" doctor "$1" "${defaults[@]}" "${@:2}"
    fi
    before=$(checkpoints "$out")
    [[ -z $disk ]] || stage "$disk" "$@" || status=$?
    if ((status == 0)); then
        set_budget
        stop_file=$out/STOP
        run "$@" "${moved[@]}"
    fi
    [[ -z $staged ]] || unstage "$out"
    [[ -z $reason ]] || decide "$out" "$before"
    say "ended with status $status"
    exit "$status"
}

# sweep TASK TABLE [--stage[=DIR]] RECIPE [OVERRIDE...]: trains with the overrides in that row of the
# table, into OUT/task-TASK. xargs splits the row as a shell would, and expands nothing.
sweep() {
    local row word words=()
    [[ $1 =~ ^[1-9][0-9]*$ ]] || refuse "a sweep is a job array, with tasks numbered from 1"
    [[ -f $2 && -r $2 ]] || refuse "$2: no such table; it comes before the recipe"
    ! IFS= read -rd '' _ <"$2" || refuse "$2: it holds NUL bytes; save it as UTF-8"
    row=$(tr '\r' '\n' <"$2" | LC_ALL=C sed -E $'1s/^\xef\xbb\xbf//; /^[[:space:]]*(#|$)/d' |
        sed -n "$1p")
    [[ $row ]] || refuse "$2: there is no row $1"
    xargs true <<<"$row" 2>/dev/null || refuse "$2: row $1 has an unmatched quote"
    while IFS= read -rd '' word; do words+=("$word"); done < <(xargs printf '%s\0' <<<"$row")
    task=$1
    say "task $task: $row"
    train "${@:3}" "${words[@]}"
}

# convert ARGUMENT...: those of lockstep-data
convert() {
    need_programs
    exec "${launch[@]}" "$build/lockstep-data" "$@"
}
