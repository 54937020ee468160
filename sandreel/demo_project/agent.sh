# A scripted stand-in for a coding agent. It prints what Claude Code would, and uses no model.
say() { printf '{"type":"assistant","message":{"content":[{"type":"text","text":"%s"}]}}\n' "$1"; }
call() {
  printf '{"type":"assistant","message":{"content":[{"type":"tool_use","id":"1","name":"Bash","input":{"command":"%s"}}]}}\n' "$1"
}
answer() { echo '{"type":"user","message":{"content":[{"type":"tool_result","tool_use_id":"1"}]}}'; }
tool() { call "$1"; sh -c "$1" >&2; status=$?; answer; return $status; }

prompt=$(cat)
case $prompt in
  *'FAIL case'*) fix='Lower the case' filter='tr A-Z a-z' ;;
  *'FAIL spaces'*) fix='Join words with dashes' filter="tr ' ' -" ;;
  *'FAIL punctuation'*) fix='Drop punctuation' filter="tr -d '!?.,'" ;;
  *)
    say 'I am a script, not a model. I will start on the manual, and then hang.'
    tool 'echo Half a manual > MANUAL.md'
    call 'sleep 600'
    exec sleep 600 ;;
esac

say "I am a script, not a model. Next: $fix."
printf '%s | %s\n' "$(cat slug.sh)" "$filter" > slug.new && mv slug.new slug.sh
tool "git commit -q -a -m '$fix'"
if tool 'sh test.sh'; then
  say 'All tests pass. <promise>COMPLETE</promise>'
else
  say 'Some tests still fail, so I cannot say <promise>COMPLETE</promise> yet.'
fi
echo '{"type":"result","subtype":"success","is_error":false}'
