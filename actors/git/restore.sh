# Puts the agent's branch at `head`. It is given:
#   files     the commit whose files to lay out, or nothing to leave them alone
#   modules   "ID PATH//LINK" for each submodule: its commit, and the way to its git folder
#   spared    ignore patterns for the paths that were copied in
#   unused    set if no agent has been here, so that all that is uncommitted is set-up's, and stays
#   $@        those paths

abandon() {
    break_locks
    for sign in MERGE_HEAD MERGE_MSG MERGE_MODE MERGE_RR MERGE_AUTOSTASH AUTO_MERGE SQUASH_MSG \
        CHERRY_PICK_HEAD REVERT_HEAD REBASE_HEAD BISECT_START BISECT_LOG \
        rebase-merge rebase-apply sequencer; do
        [ ! -e "$GIT_DIR/$sign" ] || rm -rf "${GIT_DIR:?}/$sign"
    done
}

lay_out() {
    commit=$1
    shift
    if [ -n "$unused" ]; then
        git read-tree -m -u HEAD "$commit" 2>/dev/null || git read-tree --reset -u "$commit"
        return
    fi
    git read-tree --reset -u "$commit"
    # Again if anything went: it may have been a .gitignore.
    for _ in 1 2 3 4 5; do
        gone=$(git clean -fd "$@")
        [ -n "$gone" ] || break
    done
}

abandon
if [ -n "$files" ]; then
    # Marked entries would keep their edits, and a damaged index would stop git.
    entries=$(git ls-files -v 2>/dev/null) || entries=S
    case $NL$entries in *"$NL"[hSs]*)
        rm -f "$GIT_DIR/index"
        git read-tree HEAD 2>/dev/null || :
        ;;
    esac
    if [ $# -gt 0 ]; then
        git ls-files -z -- "$@" | git update-index -z --force-remove --stdin
    fi
    set --
    for pattern in $spared; do set -- "$@" -e "$pattern"; done
    git update-index -q --unmerged --refresh >/dev/null || :
    lay_out "$files" "$@"
    for entry in $modules; do
        path=${entry#* }
        (
            enter "${path%%//*}"
            [ -e .git ] || printf 'gitdir: %s\n' "${path#*//}" >.git
            GIT_DIR=$(git rev-parse --absolute-git-dir)
            abandon
            lay_out "${entry%% *}" "$@"
            git update-ref --no-deref HEAD "${entry%% *}"
        )
        [ $? -eq 0 ] # macOS's sh would go on.
    done
fi
[ "$files" = "$head" ] || git read-tree --reset "$head"
git update-ref -m "sandreel: restore" "refs/heads/$branch" "$head"
git symbolic-ref HEAD "refs/heads/$branch"
