"""Scripts that print the usage in each CLI's own files, one request a line, and none of its text.

Streams leave out much: all of a process that is killed, or its subagents. The files have each
request as soon as it is answered. A quote inside a JSON string is escaped, so the patterns here
cannot match a message's text.
"""

from collections.abc import Sequence

from sandreel.actors.agent.adapters.scripts import newest
from sandreel.actors.agent.protocol import Item, ModelCall, Spent

# $1 is the session. A session that was loaded from a file goes on beside that file.
CLAUDE_CODE = r"""projects="${CLAUDE_CONFIG_DIR:-$HOME/.claude}/projects"
for folder in "$SANDREEL_SCRATCH" "$projects"/*; do
  [ ! -e "$folder/$1.jsonl" ] || cat "$folder/$1.jsonl"
  [ ! -d "$folder/$1" ] || find "$folder/$1" -name '*.jsonl' -exec cat {} +
done | LC_ALL=C awk '
function field(text, name) {
  return match(text, "\"" name "\":(\"[^\"]*\"|[0-9]+)") ? "," substr(text, RSTART, RLENGTH) : ""
}
match($0, /"message":[{]("model":"[^"]*",)?"id":"/) {
  message = substr($0, RSTART)
  if (!match(message, /"usage":[{]"input_tokens"/)) next
  usage = substr(message, RSTART)
  line = field(message, "id") field(message, "model") field(usage, "timestamp")
  line = line field(usage, "input_tokens") field(usage, "output_tokens")
  line = line field(usage, "cache_read_input_tokens") field(usage, "cache_creation_input_tokens")
  print "{" substr(line, 2) field(usage, "ephemeral_1h_input_tokens") "}"
}'"""

# $1 is the thread. A subagent has a file of its own, whose records name the turn that began it all.
CODEX = (
    newest('"$sessions"/*/*/*/rollout-*"$1"*.jsonl')
    + r"""
turn=$(grep '"type":"task_started"' "$file" | tail -n 1 |
  sed -n 's/.*"turn_id":"\([^"]*\)".*/\1/p')
[ -n "$turn" ]
find "$sessions" -name 'rollout-*.jsonl' -mtime -7 | while IFS= read -r other; do
  head -c 2000 "$other" | grep -qF "$1" || continue
  grep -F '"type":"token_usage_record"' "$other" | grep -F "\"root_turn_id\":\"$turn\"" || true
done"""
)

# $1 is the session, and $file its file. Its subagents' files are in a folder beside that.
GEMINI = r"""{
  cat "$file"
  [ ! -d "${file%/*}/$1" ] || find "${file%/*}/$1" -name '*.jsonl' -exec cat {} +
} | LC_ALL=C awk 'match($0, /^[{]"id":"[^"]*","timestamp":"[^"]*"/) {
  head = substr($0, 1, RLENGTH)
  if (match($0, /,"tokens":[{]"input"[^}]*[}],"model":"[^"]*"/))
    print head substr($0, RSTART, RLENGTH) "}"
}'"""

# $1 is the event that holds the prompt: Copilot names its session only when it ends in order.
COPILOT = r"""file=$(ls -t "$sessions" | head -n 500 | while IFS= read -r id; do
  if grep -qsF "\"id\":\"$1\"" "$sessions/$id/events.jsonl"; then echo "$id"; break; fi
done)
[ -n "$file" ]
LC_ALL=C awk -v start="\"id\":\"$1\"" '
  index($0, start) { begun = 1 }
  begun && /^[{]"type":"session.usage_record"/' "$sessions/$file/events.jsonl"
"""

# $1 is the session and, after a dot, the time in ms at which this process began to print.
OPENCODE = r"""opencode db --format tsv "
with recursive below(id) as (
  select id from session where parent_id = '${1%.*}'
  union select session.id from session join below on session.parent_id = below.id)
select data from part where session_id in below
  and time_created >= ${1##*.} and json_extract(data, '$.type') = 'step-finish'"
"""


def in_place_of_total(calls: Sequence[ModelCall], total: Spent) -> list[Item]:
    """The calls, and whatever the stream's total has beyond them."""
    rest = total.usage
    for call in calls:
        rest -= call.usage
    beyond = rest.of(amount if amount and amount > 0 else None for amount in rest.amounts)
    return [Spent(beyond, calls[-1].model), *calls] if calls else []
