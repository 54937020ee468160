# The first line of a rule is its test: "# TITLE -> SLUG".
for rule in rules/*.sed; do
  [ -f "$rule" ] || continue
  test=$(sed -n '1s/^# //p' "$rule")
  got=$(sh slug.sh "${test% -> *}")
  [ "$got" = "${test#* -> }" ] || { echo "not ok 1 - $rule gave '$got'"; exit 1; }
done
