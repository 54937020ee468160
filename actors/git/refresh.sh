# Brings the user's refs up to date, and prints those that have to wait. It is given:
#   updates  lines for `git update-ref --stdin`, each with the value that the host last gave
#   target   the ref that is updated whatever its value, and `tip`, its new one
break_locks
on=$(git symbolic-ref --quiet HEAD || :)

# Moving the branch that is checked out would make the files look like a revert.
if [ -n "$target" ] && [ "$on" = "$target" ] && ! unfinished; then
    if git merge-base --is-ancestor "refs/heads/$branch" HEAD 2>/dev/null; then
        git update-ref "refs/heads/$branch" HEAD
        git symbolic-ref HEAD "refs/heads/$branch"
    else
        git update-ref --no-deref HEAD HEAD
    fi
    on=
fi

case $updates in *" $on "*) printf '%s\n' "$on" ;; esac
batch=$(for line in $updates; do
    case $line in (*" $on "*) ;; (*) printf '%s\n' "$line" ;; esac
done)
# A batch fails as a whole if the agent has made one of the names its own.
if [ -n "$batch" ] && ! printf '%s\n' "$batch" | git update-ref --no-deref --stdin 2>/dev/null; then
    for line in $batch; do
        printf '%s\n' "$line" | git update-ref --no-deref --stdin 2>/dev/null || :
    done
fi
if [ -n "$target" ] && [ "$on" != "$target" ]; then
    [ ! -e "$GIT_DIR/$target.lock" ] || rm -f "$GIT_DIR/$target.lock"
    git update-ref --no-deref "$target" "$tip"
fi
