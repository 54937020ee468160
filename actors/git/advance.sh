# Moves HEAD to `commit`, which the host has made of files that are here already.
break_locks
git read-tree --reset "$commit" 2>/dev/null || { rm -f "$GIT_DIR/index" && git read-tree "$commit"; }
git update-ref -m "sandreel: commit leftovers" HEAD "$commit"
