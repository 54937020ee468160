# Turn a title into a slug for a URL.
printf '%s\n' "$1"
