# The start of every script that runs in a sandbox. It is given:
#   module   the submodule to work in, or nothing for the workspace itself
#   branch   the agent's branch
#   filters  the filters that set-up defined, one a line, or * for all
set -euf
NL='
'
IFS=$NL
export LC_ALL=C GIT_NO_REPLACE_OBJECTS=1 GIT_LITERAL_PATHSPECS=1 GIT_TERMINAL_PROMPT=0
unset GIT_INDEX_FILE CDPATH

fail() {
    printf '%s\n' "$1" >&2
    exit 1
}

# Naming the git folder keeps git from finding some other repository above this one.
enter() {
    cd "./$1" || exit
    export GIT_DIR="$PWD/.git" GIT_WORK_TREE="$PWD"
}

setting() {
    : "${GIT_CONFIG_COUNT:=0}"
    export "GIT_CONFIG_KEY_$GIT_CONFIG_COUNT=$1" "GIT_CONFIG_VALUE_$GIT_CONFIG_COUNT=$2"
    export GIT_CONFIG_COUNT=$((GIT_CONFIG_COUNT + 1))
}

unfinished() {
    for sign in rebase-merge rebase-apply MERGE_HEAD CHERRY_PICK_HEAD REVERT_HEAD; do
        [ ! -e "$GIT_DIR/$sign" ] || return 0
    done
    return 1
}

# No agent runs while these scripts do, so a lock is one that a killed git left.
break_locks() {
    for lock in index HEAD packed-refs "refs/heads/$branch"; do
        [ ! -e "$GIT_DIR/$lock.lock" ] || rm -f "$GIT_DIR/$lock.lock"
    done
}

command -v git >/dev/null || fail "git is not installed there. Add it to the image."
if [ -n "$module" ] || [ -z "${GIT_DIR:-}" ]; then
    enter "$module"
fi
[ ! -f "$GIT_DIR" ] || GIT_DIR=$(git rev-parse --absolute-git-dir)
[ -n "$module" ] || [ -f "$GIT_DIR/sandreel" ] ||
    fail "the workspace's .git has been deleted or replaced."

settings_given=${GIT_CONFIG_COUNT:-0}
setting core.hooksPath /dev/null
setting core.quotePath true
setting gc.auto 0
setting lfs.skipDownloadErrors true
for key in core.fsmonitor core.untrackedCache core.ignoreStat core.splitIndex core.safecrlf \
    core.sparseCheckout core.bare submodule.recurse; do
    setting "$key" false
done

# A filter from set-up may be what encrypts a file. One from the agent could mangle it, or hang.
defined= configured_hook=
keys=$(git config --name-only --get-regexp '^filter\..*\.|^hook\..*\.event$') || :
for key in $keys; do
    case $key in hook.*) configured_hook=yes && continue ;; esac
    name=${key#filter.}
    name=${name%.*}
    defined=$defined$name$NL
    case "${NL}lfs$NL$filters$NL" in
    *"$NL$name$NL"* | *"$NL*$NL"*) ;;
    *) setting "$key" "" ;;
    esac
done
