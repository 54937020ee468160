# Turn a title into a slug for a URL, by each of the rules.
slug=$1
for rule in rules/*.sed; do
  [ ! -f "$rule" ] || slug=$(printf '%s\n' "$slug" | sed -f "$rule")
done
printf '%s\n' "$slug"
