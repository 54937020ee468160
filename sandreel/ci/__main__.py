"""`python -m sandreel.ci key`, `save FILE` and `restore FILE`."""

import argparse
import sys
from pathlib import Path

import trio

from sandreel.actors.errors import SandreelError, describe_os_error
from sandreel.actors.git.repository import printable
from sandreel.api.settings.request import find_repository
from sandreel.ci.artefact import restore, save
from sandreel.ci.secret import VARIABLE, signing_seed
from sandreel.events.keys import BadKey, adopt_key


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m sandreel.ci", description=f"Each step needs the secret in {VARIABLE}."
    )
    steps = parser.add_subparsers(dest="step", required=True)
    steps.add_parser("key", help="make the secret this machine's key for seals")
    for name, summary in (
        ("save", "write the logs and the unlanded work to an encrypted file"),
        ("restore", "add those of such a file to this clone"),
    ):
        steps.add_parser(name, help=summary).add_argument("file", type=Path)
    given = parser.parse_args(argv)
    try:
        if given.step == "key":
            print(adopt_key(signing_seed()).public)
            return 0
        repository = trio.run(find_repository, {})
        for note in trio.run(save if given.step == "save" else restore, repository, given.file):
            print(printable(note), file=sys.stderr)
    except (SandreelError, BadKey, OSError) as error:
        said = describe_os_error(error) if isinstance(error, OSError) else str(error)
        print(printable(said), file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
