# For each LFS object in $@, prints a line with its size and then its bytes, or a line with "-".
for name in "$@"; do
    if [ -f "$GIT_DIR/lfs/objects/$name" ]; then
        echo $(($(wc -c <"$GIT_DIR/lfs/objects/$name")))
        cat "$GIT_DIR/lfs/objects/$name"
    else
        echo -
    fi
done
