# Prints a report (a word and a value on each line), an empty line, and a pack. It is given:
#   known     ^ID for each commit that is the user's and not the agent's
#   sent      the same for what has come back already
#   fallback  the commit to take for HEAD if that names none
#   modules   "ID PATH" for each submodule, with the commit that it began at
#   at_rest   what `git show-ref` prints if nothing has happened. If so, the report is "at rest".
#   patterns  those of the ignored files that are of no interest, or nothing if none is
#   hooks     anything, to have it say whether `git commit` would run a hook
#   $@        the paths that were copied in
[ ! -f "$GIT_DIR/sandreel" ] || break_locks

# Prints at least one name if there are files that neither the index nor `patterns` covers.
others() {
    [ -n "$patterns" ] || return 0
    set --
    for pattern in $patterns; do set -- "$@" -x "$pattern"; done
    git ls-files --others --directory --no-empty-directory "$@" 2>/dev/null
}

nothing_happened() {
    ! unfinished && [ ! -d "$GIT_DIR/worktrees" ] &&
        read -r on <"$GIT_DIR/HEAD" && [ "$on" = "ref: refs/heads/$branch" ] || return
    # Mostly there is a new commit, and the branch's file shows that at no cost.
    loose=$GIT_DIR/refs/heads/$branch
    [ ! -f "$loose" ] || { read -r at <"$loose" && [ "$at" = "$fallback" ]; } || return
    [ "$(git show-ref 2>&1)" = "$at_rest" ] || return
    # A marked entry may hide an edit.
    entries=$(git ls-files -v) && case $NL$entries in *"$NL"[!H]*) false ;; esac &
    changes=$(git status --porcelain -unormal --ignored=matching --ignore-submodules=none 2>&1) ||
        changes=unknown
    wait $! || return
    for change in $changes; do
        case $change in "!! "*) ;; *) return 1 ;; esac
    done
    [ -z "$changes" ] || [ -z "$(others)" ]
}
if [ -n "$at_rest" ] && nothing_happened; then
    echo "at rest"
    exit
fi

[ -d "$SANDREEL_SCRATCH" ] || mkdir -p "$SANDREEL_SCRATCH"
tmp=$SANDREEL_SCRATCH/save.$$
tidy() { rm -rf "$tmp.index" "$tmp.index.lock" "$tmp.marked" "$tmp.errors"; }
[ ! -e "$tmp.index" ] && [ ! -e "$tmp.index.lock" ] || tidy # A killed save had the same id.
trap tidy EXIT
report() { printf '%s %s\n' "$1" "$2"; }

# Our own setting would hide where the agent's git looks for hooks.
as_the_agent() { GIT_CONFIG_COUNT=$settings_given git "$@"; }

# HEAD is nearly always on the agent's branch, and then one call tells all four.
found=$(as_the_agent rev-parse 'HEAD^{commit}' --symbolic-full-name HEAD --git-path hooks \
    2>/dev/null) || found=
head=${found%%"$NL"*} own=${found%%"$NL"*} found=${found#*"$NL"}
on=${found%%"$NL"*} folder=${found#*"$NL"}
if [ "$on" != "refs/heads/$branch" ]; then
    own=$(git rev-parse --quiet --verify "refs/heads/$branch^{commit}" || :)
    head=$(git rev-parse --quiet --verify 'HEAD^{commit}' || echo "${own:-$fallback}")
    on=$(git symbolic-ref --quiet HEAD || :)
    folder=$(as_the_agent rev-parse --git-path hooks) || folder=
fi
report own "$own"
report on "$on"
for name in $defined; do report filter "$name"; done
[ ! -d "$GIT_DIR/lfs/objects" ] || report lfs yes
if [ -n "$hooks" ]; then
    for name in pre-commit prepare-commit-msg commit-msg; do
        [ ! -x "$folder/$name" ] || report hook "$name"
    done
    [ -z "$configured_hook" ] || report hook configured
fi

# Reports "OLD NEW" for the commits that HEAD gained by a move, if the files may not have moved too.
moved() {
    [ "$1" != "$2" ] && reached=$(git merge-base "$2" "$head" 2>/dev/null) &&
        had=$(git merge-base "$reached" "$1" "$fallback" 2>/dev/null) || return 0
    [ "$had" = "$reached" ] || report "${3:-reset}" "$had $reached"
}
if [ -z "$module" ]; then
    # From the newest entry back. `after` is a move whose start the next line gives.
    after=$head how=reset newer=commit: made= added=
    for entry in $(git log -g -n 1000 --no-show-signature --format='%H:%P:%gs' 2>/dev/null || :); do
        at=${entry%%:*}
        [ -z "$after" ] || moved "$at" "$after" "$how"
        entry=${entry#*:}
        how=reset
        case ${entry#*:} in
        checkout* | reset* | *[Ff]ast-forward | *"(start)"* | *"(finish)"* | "") ;;
        *) made=$made$at$NL ;;
        esac
        case ${entry#*:} in
        *"by the 'ours' strategy"*) after=$at ;;
        commit:*) after=${entry%%:*} ;; # Its parent, where HEAD should have been before.
        "commit (merge)"*) # With its first parent's files, it may be `merge -s ours --no-commit`.
            after=
            ! git diff-tree --quiet "$at^" "$at" -- 2>/dev/null || moved "$at^" "$at" merge
            ;;
        checkout*) # To squash, `git checkout OLD -- .` may then lay the old files over the new.
            after= how=merge
            case $newer in commit:*) after=$at ;; esac
            ;;
        commit* | merge* | pull* | rebase* | cherry-pick* | revert* | am* | sandreel:*) after= ;;
        *) after=$at ;;
        esac
        case ${entry#*:} in checkout*) ;; *) newer=${entry#*:} ;; esac
    done
    [ -z "$after" ] || moved "$fallback" "$after" "$how"

    # A commit that was not made at HEAD, as by `git commit-tree`, may have any files.
    [ "$head" = "$fallback" ] || added=$(printf '%s\n' "$head" "^$fallback" $known |
        git rev-list --ignore-missing --max-count=1000 --stdin)
    unseen=
    for commit in $added; do
        case $made in *"$commit"*) ;; *) unseen=$unseen$commit$NL ;; esac
    done
    [ -z "$unseen" ] || for commit in $(git merge-base --independent $unseen); do
        moved "$fallback" "$commit"
    done
fi

# A copy of the index spares reading every file, and leaves what the agent staged as it is.
export GIT_INDEX_FILE="$tmp.index"
if ! { cp -p "$GIT_DIR/index" "$tmp.index" && entries=$NL$(git ls-files -v); } 2>/dev/null; then
    rm -f "$tmp.index"
    git read-tree "$head"
    entries=
fi
case $entries in
*"$NL"M*) report unfinished yes ;;
*) ! unfinished || report unfinished yes ;;
esac
case $entries in *"$NL"[hSs]*)
    # Marked entries hide edits. A file that is marked and absent was left out, not deleted.
    git ls-files -v | while IFS= read -r line; do
        case $line in [hSs]*) printf '%s\n' "$line" ;; esac
    done | cut -c3- >"$tmp.marked"
    git update-index --no-assume-unchanged --stdin <"$tmp.marked"
    git update-index --no-skip-worktree --stdin <"$tmp.marked"
    git ls-files --deleted | sort -u | sort - "$tmp.marked" | uniq -d |
        git update-index --skip-worktree --stdin
    ;;
esac

failed=
git add --all --ignore-errors 2>"$tmp.errors" >/dev/null || failed=yes
while IFS= read -r line; do
    # Of a folder that it cannot read, git only warns.
    case $failed$line in yeserror:* | yesfatal:* | *"warning: could not open directory"*)
        report unsaved "${line#*: }"
        break
        ;;
    esac
done <"$tmp.errors"
[ -z "$failed" ] || report unsaved "git add failed"
if [ $# -gt 0 ]; then
    git diff-index --cached -z --name-only --no-renames --diff-filter=A "$head" -- "$@" |
        git update-index -z --force-remove --stdin
fi
# The commits are worth having even when the files cannot be had.
tree=$(git write-tree) || { tree="$head^{tree}" && report unsaved "git write-tree failed"; }
[ -z "$(others)" ] || report ignored yes
unset GIT_INDEX_FILE

for entry in $modules; do
    path=${entry#* }
    if [ -e "$path/.git" ]; then
        state=$(enter "$path" && git rev-parse HEAD --branches --glob='refs/stas[h]' &&
            git --no-optional-locks status --porcelain -unormal --ignore-submodules=none) || state=
        [ "$state" = "${entry%% *}" ] || report module "$path"
    elif [ -d "$path" ] && [ -n "$(ls -A "./$path")" ]; then
        report hollow "$path"
    fi
done
if [ -z "$module" ] && [ -d "$GIT_DIR/worktrees" ]; then
    for line in $(git worktree list --porcelain | tail -n +2); do
        path=${line#worktree }
        [ "$path" = "$line" ] || [ ! -e "$path/.git" ] ||
            [ -z "$(unset GIT_DIR GIT_WORK_TREE && git -C "$path" status --porcelain)" ] ||
            report unsaved "the worktree $path has uncommitted changes"
    done
fi

# The commits that the agent has put aside, other than on a branch or a tag.
aside() {
    [ ! -d "$GIT_DIR/worktrees" ] || git worktree list --porcelain | while IFS= read -r line; do
        case $line in ("HEAD "*) echo "${line#HEAD }" ;; esac
    done
    [ ! -e "$GIT_DIR/logs/refs/stash" ] || git rev-list --walk-reflogs refs/stash -- || :
    [ ! -f "$GIT_DIR/MERGE_HEAD" ] || cat "$GIT_DIR/MERGE_HEAD"
}
tips=$(aside)
set -- -p "$head"
# Mostly HEAD has all that is new. A ref that is broken may fail this, and is then passed over.
if ! new=$(printf '%s\n' $tips "^$head" $known |
    git rev-list --ignore-missing --max-count=1 --branches --tags --stdin 2>/dev/null) || [ -n "$new" ]
then
    tips=$tips$NL$(
        git for-each-ref --format='%(objectname)^{commit}' refs/heads refs/tags |
            git cat-file --batch-check='%(objectname)' 2>/dev/null | while IFS= read -r line; do
            case $line in (*" "*) ;; (*) echo "$line" ;; esac
        done
    )
    new=$(printf '%s\n' $tips "^$head" $known | git rev-list --ignore-missing --stdin)
    for tip in $({ printf '%s\n' $tips | sort -u && echo "$new"; } | sort | uniq -d); do
        set -- "$@" -p "$tip"
    done
fi
export GIT_AUTHOR_NAME=Sandreel GIT_AUTHOR_EMAIL=sandreel@localhost
export GIT_COMMITTER_NAME=Sandreel GIT_COMMITTER_EMAIL=sandreel@localhost
snapshot=$(git commit-tree --no-gpg-sign "$@" -m "Snapshot of the workspace" "$tree")
report snapshot "$snapshot"
echo

pack() { git pack-objects --quiet --revs --stdout --delta-base-offset; }
status=0
printf '%s\n' "$snapshot" $known $sent | pack 2>/dev/null || status=$?
[ "$status" = 128 ] || exit "$status"

# The user may have pruned a commit that the clone was once told of. git then has printed nothing.
for line in $known $sent; do echo "${line#^}"; done | git cat-file --batch-check='^%(objectname)' | {
    echo "$snapshot"
    while IFS= read -r line; do
        case $line in ^*) echo "$line" ;; esac
    done
} | pack
