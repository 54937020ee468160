"""Pieces of command lines, and of the small scripts that run in the sandbox.

Without a sandbox, HOME is the user's own. So settings and log-ins go in flags, in variables, or in
files under `$SANDREEL_SCRATCH`. A script writes a secret with the shell's own `printf`, which puts
it in no process's argv.
"""


def option(flag: str, value: str | None) -> tuple[str, ...]:
    return () if value is None else (flag, value)


def variable(name: str, value: str | None) -> dict[str, str]:
    return {} if value is None else {name: value}


def script(*parts: str) -> str:
    return "\n".join(("set -e", *filter(None, parts)))


def wrap(argv: tuple[str, ...], *parts: str) -> tuple[str, ...]:
    """Run a script, then become `argv`. The script sees it as "$@", so values stay data."""
    return ("sh", "-c", script(*parts, 'exec "$@"'), "sh", *argv)


def first_message(before: str) -> str:
    """Adds an interactive session's prompt, if there is one, to the arguments."""
    return f'[ -z "$SANDREEL_PROMPT" ] || set -- "$@" {before}"$SANDREEL_PROMPT"'


def log_in(credential: str, home: str, file: str) -> str:
    """If `credential` is set, gives the CLI a folder of its own with that as its log-in file.

    `home` is the variable that names the folder. An existing file stays: the CLI refreshes it.
    """
    return f"""if [ -n "${credential}" ]; then
  export {home}="$SANDREEL_SCRATCH/{home.lower()}"
  login="${home}/{file}"
  [ -e "$login" ] || (umask 077 && mkdir -p "${{login%/*}}" && printf %s "${credential}" >"$login")
  unset {credential}
fi"""


def newest(pattern: str) -> str:
    """Sets `file` to the newest match of a glob, or fails."""
    return f"""file=$(ls -td {pattern} 2>/dev/null | head -n 1)
[ -n "$file" ] || {{ echo "The agent has no file for this conversation." >&2; exit 1; }}"""


def install(source: str, target: str) -> str:
    """Copies a file in one step: without a sandbox, another run may be reading the target."""
    return f"""target={target}
mkdir -p "${{target%/*}}"
cp {source} "$target.$$"
mv -f "$target.$$" "$target"
"""


HERE = r"""here=\"$(pwd -P | sed 's/[\\"]/\\&/g')\""""
"""Sets `here` to the workspace's path as a JSON string."""
