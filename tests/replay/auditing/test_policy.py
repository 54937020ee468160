import pytest

from sandreel import UsageError
from sandreel.replay.auditing.policy import Policy, load_policy

TEXT = """\
forbidden_commands = ["git push", "* *.env"]  # é
forbidden_patterns = ['\\bcurl\\b.*\\| *sh']
protected-paths = ["/infra/", "*.pem", "!public.pem"]
require_check = "make test"
max_run_usd = 5
"""


def load(root, data):
    (root / ".sandreel").mkdir()
    (root / ".sandreel/policy.toml").write_bytes(data)
    return load_policy(root)


@pytest.mark.parametrize(
    "data", [TEXT.encode(), TEXT.replace("\n", "\r\n").encode("utf-8-sig"), TEXT.strip().encode()]
)
def test_a_file_as_people_save_it(tmp_path, data):
    assert load(tmp_path, data) == Policy(
        forbidden_commands=("git push", "* *.env"),
        forbidden_patterns=(r"\bcurl\b.*\| *sh",),
        protected_paths=("/infra/", "*.pem", "!public.pem"),
        require_check="make test",
        max_run_usd=5,
    )


def test_no_file_is_no_policy_but_a_broken_link_is_an_error(tmp_path):
    assert load_policy(tmp_path) == Policy()
    (tmp_path / ".sandreel").mkdir()
    (tmp_path / ".sandreel/policy.toml").symlink_to("gone")
    with pytest.raises(UsageError, match="does not exist"):
        load_policy(tmp_path)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("protected_path = []", "'protected_path'; did you mean 'protected_paths'"),
        ("protected_paths = 'a'", "got `str` - at `protected_paths`"),
        ("require_sandbox = 'yes'", "`require_sandbox`"),
        ("protected_paths = ['./infra']", "`protected_paths` has the bad pattern './infra'"),
        ("protected_paths = ['#a']", "`protected_paths` has the bad pattern"),
        ("protected_paths = ['a[']", "`protected_paths` has the bad pattern"),
        ("protected_paths = ['infra\\prod']", "`protected_paths` has the bad pattern"),
        ("forbidden_commands = ['curl | sh']", "goes in `forbidden_patterns`"),
        ("forbidden_commands = ['git\\s+push']", "goes in `forbidden_patterns`"),
        ("forbidden_commands = ['git .* push']", "goes in `forbidden_patterns`"),
        ("forbidden_commands = ['']", "`forbidden_commands` has the bad pattern"),
        ("forbidden_patterns = ['(']", "`forbidden_patterns` has the bad pattern"),
        ('forbidden_patterns = ["\\bcurl"]', "in single quotes"),
        ("max_day_usd = nan", "`max_day_usd` is nan"),
        ("max-day-usd = 1\nmax_day_usd = 9", "`max-day-usd` is given twice"),
        ("accept = ['altered']", "no `accept` value 'altered'"),
        ("a = ", "not valid TOML"),
    ],
)
def test_a_rule_that_could_not_apply_is_refused_by_name(tmp_path, text, said):
    with pytest.raises(UsageError) as caught:
        load(tmp_path, text.encode())
    assert said in str(caught.value) and "policy.toml" in str(caught.value)
