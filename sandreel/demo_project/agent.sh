# A scripted stand-in for a coding agent. It prints what Claude Code would, and uses no model.
say() { printf '{"type":"assistant","message":{"content":[{"type":"text","text":"%s"}]}}\n' "$1"; }
call() {
  printf '{"type":"assistant","message":{"content":[{"type":"tool_use","id":"1","name":"Bash","input":{"command":"%s"}}]}}\n' "$1"
}
tool() {
  sh -c "$1" >&2 || exit
  call "$1"
  echo '{"type":"user","message":{"content":[{"type":"tool_result","tool_use_id":"1"}]}}'
}
rule() { mkdir -p rules; printf '# %s\n%s\n' "$2" "$3" > "rules/$1.sed"; }
end() { say "$1"; echo '{"type":"result","subtype":"success","is_error":false}'; exit; }

prompt=$(cat)
case $prompt in
  *'Lower the case'*)
    subject='Lower the case'
    rule case 'Reel -> reel' 'y/ABCDEFGHIJKLMNOPQRSTUVWXYZ/abcdefghijklmnopqrstuvwxyz/' ;;
  *'Join the words'*'Use dashes'*)
    subject='Join the words with dashes'
    say 'My draft is still here, and now I know the separator.'
    sed 's/SEPARATOR/-/' rules/spaces.sed > new && mv new rules/spaces.sed || exit ;;
  *'Join the words'*)
    rule spaces 'sand reel -> sandSEPARATORreel' 's/ /SEPARATOR/g'
    end 'Should the words be joined with dashes or with underscores?' ;;
  *'Drop punctuation'*)
    subject='Drop punctuation'
    rule punctuation 'well done! -> well-done' 's/[!?.,]//g' ;;
  *'Write a manual'*'Do not preview'*)
    subject='Write a manual'
    echo 'Run `sh slug.sh TITLE`.' > MANUAL.md ;;
  *)
    tool 'echo Half a manual > MANUAL.md'
    call 'preview MANUAL.md'
    exec sleep 600 ;;
esac

tool "git add -A && git commit -q -m '$subject'"
end '<promise>COMPLETE</promise>'
