"""Values inside expressions, run by real shells. On macOS, sh is bash in its POSIX mode."""

import os
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandreel.actors.expander.template import TemplateError, parse
from tests.support.pieces import joined, seeded

SHELLS = [["sh"], *([["bash", "--posix"]] if shutil.which("bash") else [])]
NASTY = "a  b'\"; touch x; $(touch x) `touch x` * ~ \\ \\n $HOME } ) é\nEOF\n-n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("quoting")
    (path / "file").touch()
    return path


def outputs(folder, command, value):
    (expression,) = parse(f"!`{command}`", {"K": value}, ()).expressions
    env = {"PATH": os.environ["PATH"], "SET": "set", **expression.env}
    found = {
        subprocess.run(
            [*shell, "-c", expression.script], env=env, cwd=folder, capture_output=True, check=True
        ).stdout.decode()
        for shell in SHELLS
    }
    assert os.listdir(folder) == ["file"]
    return found


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("P {{K}}", "<@>"),
        ("P '{{K}}' \"{{K}}\"", "<@><@>"),
        ("P a{{K}}b 'a \"{{K}}\" b' \"a '{{K}}' b\"", "<a@b><a \"@\" b><a '@' b>"),
        ("P \\'{{K}} \"\\\"{{K}}\" '\\'{{K}}", "<'@><\"@><\\@>"),
        ('P \\{{K}} "\\{{K}}" \\\\{{K}}', "<@><\\@><\\@>"),
        ('P ${{K}} "${{K}}" $SET{{K}} "$SET{{K}}"', "<$@><$@><set@><set@>"),
        ("P \"$(P {{K}} '{{K}}') {{K}}\"", "<<@><@> @>"),
        ('P "$( (P {{K}}); P {{K}})"', "<<@><@>>"),
        ('P "$(case {{K}} in x|y) ;; {{K}}) P {{K}};; esac){{K}}"', "<<@>@>"),
        ('P "$(case a in (a) P {{K}}; esac){{K}}"', "<<@>@>"),
        ('P ${NO:-{{K}}} "${NO:-{{K}}}" "${SET:+"{{K}}"}"', "<@><@><@>"),
        ("P ${NO:-'{{K}}'} \"${NO:-'{{K}}'}\"", "<@><'@'>"),
        ('X={{K}}z; P "${X#{{K}}}" "${X#\'{{K}}\'}" "${SET%%{{K}}}"', "<z><z><set>"),
        ("P $((1 + (2))) ${#SET} a#{{K}} {{K}}", "<3><3><a#@><@>"),
        ("# it's {{K}}\nP {{K}}", "<@>"),
        ("P \\\n{{K}}", "<@>"),
        ('for x in {{K}}; do P "$x"; done; f() { P {{K}}; }; f', "<@><@>"),
        ("X={{K}} 2>/dev/null printenv X", "@\n"),
        ("if [ {{K}} = {{K}} ]; then P {{K}}; fi", "<@>"),
        ("sh -c 'printf %s \"$1\"' sh {{K}}", "@"),
        ('cat <<EOF\nit\'s "{{K}}" $(P {{K}})\nEOF\nP {{K}}', 'it\'s "@" <@>\n<@>'),
        ("cat <<-'EOF'; P {{K}}\n\tit's\n\tEOF\nP {{K}}", "it's\n<@><@>"),
        ("X={{K}}z; cat <<EOF\n${NO:-{{K}}}\nEOF", "@\n"),
    ],
)
def test_a_value_is_data(folder, command, expected):
    for value in (NASTY, "*", ""):
        found = outputs(folder, command.replace("P ", "printf '<%s>' "), value)
        assert found == {expected.replace("@", value)}


WRAPPERS = ('"$(printf %s @)"', "${NO:-@}", '"$(case a in (a) printf %s @;; esac)"', "''@\"\"")
"""Shell words that stand for the value alone, around a word that does."""


@settings(seeded, max_examples=60)
@given(
    st.sampled_from(["{{K}}", "'{{K}}'", '"{{K}}"', '"${NO:-{{K}}}"']),
    st.lists(st.sampled_from(WRAPPERS), max_size=7),
    joined(*"'\"\\$`*? \n;&|(){}#~é", "$(touch x)"),
)
def test_any_value_is_data_at_any_depth(folder, word, wrappers, value):
    for wrapper in wrappers:
        word = wrapper.replace("@", word)
    assert outputs(folder, f"printf '<%s>' {word}", value + ".") == {f"<{value}.>"}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("{{K}} --json", "--shell-arg"),
        ('"{{K}}" x', "command's name"),
        ("cd x && A=1 2>&1 {{K}}", "command's name"),
        ("echo $(if true; then {{K}} x; fi)", "command's name"),
        ("case a in a) {{K}};; esac", "command's name"),
        ("echo $(({{K}} + 1))", "arithmetic"),
        ('echo "$((1 + $(echo {{K}})))"', "arithmetic"),
        ("(({{K}}))", "arithmetic"),
        ("echo $[{{K}}]", "arithmetic"),
        ("let x={{K}}", "arithmetic"),
        ("[[ a && {{K}} -eq 1 ]]", "[[ ]]"),
        ("echo ${X:{{K}}}", "offset"),
        ("echo ${{{K}}}", "name"),
        ("echo $'{{K}}'", "$'...'"),
        ("cat <<'E'\n{{K}}\nE", "quoted here-document"),
        ("cat <<\\E\n{{K}}\nE", "quoted here-document"),
        ("cat <<{{K}}\nx", "delimiter"),
        ("cat <<E\n${X#{{K}}}\nE", "pattern"),
        ("eval echo {{K}}", "run as code"),
        ("ls | xargs /bin/bash -ec 'echo {{K}}'", "run as code"),
        ("echo '{{K}}", "unclosed '"),
        ("echo $(echo {{K}}", "unclosed $("),
        pytest.param("echo " + "$(" * 5000 + "{{K}}", "too deeply", id="deep"),
    ],
)
def test_a_place_where_a_value_could_be_more_than_data_is_refused(command, cause):
    with pytest.raises(TemplateError) as error:
        parse(f"\n!`{command}`", {"K": "1"}, ())
    assert str(error.value).startswith("On line 2 of the prompt, {{K}} ")
    assert cause in str(error.value)


def test_the_refusal_names_the_right_key():
    with pytest.raises(TemplateError, match=r"\{\{B\}\} is in backticks"):
        parse("!`echo {{A}} {{T}}echo {{B}}{{T}}`", {"A": "", "B": "", "T": "`"}, ["T"])


def test_a_value_may_be_part_of_a_programs_path(folder):
    assert outputs(folder, "/bin/{{K}} hi", "echo") == {"hi\n"}
