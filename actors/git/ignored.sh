# Deals with the files that git ignores. It is given `step`, which is one of:
#   list  print their names, but for those that match one of `patterns`
#   hash  print an index entry for each file in $@, and store nothing
#   pack  print a report and a pack, as save.sh does, for a commit of the files in $@
#   restore  write out the files of such a `commit`
# hash and pack leave out files of more than `largest` bytes, and those that cannot be read.
[ -d "$SANDREEL_SCRATCH" ] || mkdir -p "$SANDREEL_SCRATCH"
tmp=$(mktemp -d "$SANDREEL_SCRATCH/ignored.XXXXXX")
trap 'rm -rf "$tmp"' EXIT
export GIT_INDEX_FILE="$tmp/index"

if [ "$step" = list ]; then
    # The agent may have damaged the index. If it staged an ignored file, the snapshot has that.
    { cp -p "$GIT_DIR/index" "$tmp/index" && git ls-files >/dev/null; } 2>/dev/null ||
        { rm -f "$tmp/index" && git read-tree HEAD; } 2>/dev/null || :
    printf '%s\n' "$patterns" >"$tmp/patterns"
    # Given only our patterns, git does not even enter a folder of dependencies.
    git ls-files -z --others --exclude-from="$tmp/patterns" >"$tmp/others"
    unset GIT_LITERAL_PATHSPECS
    git check-ignore -z --stdin --no-index <"$tmp/others" || [ $? = 1 ]
    exit
fi

if [ "$step" = restore ]; then
    git read-tree "$commit"
    git checkout-index --all --force
    exit
fi

for path; do
    if [ -L "$path" ] || [ -r "$path" ]; then printf './%s\0' "$path"; fi
done | xargs -0 sh -c '[ $# = 0 ] || find "$@" -prune ! -type d ! -size "+$0c" -print0' \
    "$largest" >"$tmp/paths" || :
if [ "$step" = hash ]; then
    git update-index -z --add --remove --info-only --stdin <"$tmp/paths"
    git ls-files -z --stage
    exit
fi

git update-index -z --add --remove --stdin <"$tmp/paths"
export GIT_AUTHOR_NAME=Sandreel GIT_AUTHOR_EMAIL=sandreel@localhost
export GIT_COMMITTER_NAME=Sandreel GIT_COMMITTER_EMAIL=sandreel@localhost
tree=$(git write-tree)
commit=$(git commit-tree --no-gpg-sign -m "Ignored files that the agent wrote" "$tree")
printf 'snapshot %s\n\n' "$commit"
echo "$commit" | git pack-objects --quiet --revs --stdout --delta-base-offset
