# Git LFS's clean and smudge filters, for a sandbox without git-lfs. They use no network.
# Where git-lfs is set up, git prefers its filter.lfs.process to these.
set -eu
lfs=${0%/*}
IFS= read -r borrowed <"$lfs/borrowed"
tmp=$(mktemp "$lfs/filter.XXXXXX")
trap 'rm -f "$tmp"' EXIT
cat >"$tmp"
size=$(($(wc -c <"$tmp")))
version="version https://git-lfs.github.com/spec/v1"

locate() {
    rest=${oid#??}
    name=${oid%"$rest"}/${rest%"${rest#??}"}/$oid
}

oid=
if [ "$size" -lt 1024 ] && { read -r first && read -r second; } <"$tmp" &&
    [ "$first" = "$version" ]; then
    oid=${second#oid sha256:}
fi

if [ "$1" = smudge ] && [ -n "$oid" ]; then
    locate
    for file in "$lfs/objects/$name" "$borrowed/$name" "$tmp"; do
        [ ! -f "$file" ] || break
    done
    cat "$file"
elif [ "$1" = clean ] && [ -z "$oid" ] && [ "$size" -gt 0 ]; then
    oid=$(sha256sum <"$tmp" 2>/dev/null || shasum -a 256 <"$tmp")
    oid=${oid%% *}
    locate
    if [ ! -f "$borrowed/$name" ]; then
        mkdir -p "$lfs/objects/${name%/*}"
        chmod 644 "$tmp"
        mv -f "$tmp" "$lfs/objects/$name"
    fi
    printf '%s\noid sha256:%s\nsize %s\n' "$version" "$oid" "$size"
else
    cat "$tmp"
fi
