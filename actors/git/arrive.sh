# Makes a clone that has just been streamed here work. It is given:
#   number  which of the repositories in the scratch folder it borrows from
#   base    the commit to check out, or nothing if the files came with it
borrowed=$SANDREEL_SCRATCH/borrowed/$number
printf '%s\n' "$borrowed/objects" >"$GIT_DIR/objects/info/alternates"
[ ! -f "$GIT_DIR/lfs/borrowed" ] || printf '%s\n' "$borrowed/lfs/objects" >"$GIT_DIR/lfs/borrowed"
git config core.ignoreCase false # It was set for the user's disk.
if [ -n "$base" ]; then
    git read-tree --reset -u "$base"
else
    git update-index -q --refresh >/dev/null || :
fi
