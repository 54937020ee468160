# Runs on the host, in the user's checkout. Exits with 75 to be tried again, and with 76 if the
# user's edits are in the way.
set -u
dir=$GIT_DIR ref=$1 old=$2 new=$3

busy() {
    echo "$1" >&2
    exit 75
}

# git's own lock, held throughout: meanwhile nobody can switch branch, stage or start a merge.
if ! (set -C && : >"$dir/index.lock") 2>/dev/null; then
    [ -w "$dir" ] || { echo "$dir is not writable." >&2 && exit 1; }
    busy "$dir/index.lock exists. If no git command is running, delete it."
fi
export GIT_INDEX_FILE="$dir/index.sandreel"
trap 'rm -f "$GIT_INDEX_FILE" "$GIT_INDEX_FILE.lock" "$dir/index.lock"' EXIT
trap '' HUP INT TERM
[ ! -e "$GIT_INDEX_FILE.lock" ] || rm -f "$GIT_INDEX_FILE.lock" # from a power cut

# These two are refs, so with reftable they are not files.
under_way=
[ ! -d "$dir/reftable" ] ||
    under_way=$(git rev-list --no-walk --ignore-missing CHERRY_PICK_HEAD REVERT_HEAD --) || exit 1
for sign in CHERRY_PICK_HEAD REVERT_HEAD MERGE_HEAD BISECT_START rebase-merge rebase-apply sequencer
do
    [ ! -e "$dir/$sign" ] || under_way=$sign
done
[ -z "$under_way" ] || busy "a merge, rebase or the like is under way at $PWD."
[ "$(git rev-parse HEAD --symbolic-full-name HEAD)" = "$old
$ref" ] || busy "the checkout at $PWD keeps changing."

# -p keeps the index's time, by which git knows which entries it cannot trust.
cp -p "$dir/index" "$GIT_INDEX_FILE" || exit 1
git update-index -q --ignore-submodules --refresh >/dev/null
git read-tree -m -u -n "$old" "$new" || exit 76

if ! git read-tree -m -u "$old" "$new"; then
    # A full disk or a failing filter. The trial showed that these paths held no edits.
    paths() { git diff-tree -r -z --name-only --no-renames --diff-filter="$1" "$old" "$new"; }
    paths A | xargs -0 rm -f --
    paths a | git checkout-index --force -z --stdin
    exit 1
fi
if ! git update-ref -m "sandreel: land" "$ref" "$new" "$old"; then
    git read-tree -m -u "$new" "$old" || exit 1
    exit 75
fi
mv -f "$GIT_INDEX_FILE" "$dir/index"
