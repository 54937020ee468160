failed=0
expect() {
  got=$(sh slug.sh "$1")
  [ "$got" = "$2" ] || { echo "FAIL $3: '$1' gave '$got', not '$2'"; failed=1; }
}
expect 'Reel' 'reel' case
expect 'sand reel' 'sand-reel' spaces
expect 'done!' 'done' punctuation
[ "$failed" = 0 ] && echo 'All 3 tests pass.'
