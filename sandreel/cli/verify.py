"""`sandreel verify`. It needs no git, engine or network."""

from collections import Counter
from pathlib import Path
from typing import Any

import msgspec

from sandreel.actors.errors import UsageError
from sandreel.cli.terminal import FAILED, out, print_json
from sandreel.events.keys import BadKey, own_key, trusted_folder
from sandreel.events.spec import chain_of
from sandreel.replay.logs.finding import all_chains, is_among_runs
from sandreel.replay.logs.verify import Verification
from sandreel.replay.logs.verify import verify as verify_log
from sandreel.replay.lookup import resolve
from sandreel.replay.wording import as_text, count

_HEADINGS = {
    "unknown_key": "Sealed by an unknown key",
    "unsealed": "Ended, but unsealed",
    "running": "Unfinished",
    "unfinished": "Unfinished",
    "incomplete": "Incomplete",
    "altered": "Altered",
}


def verify(
    run: str = "last",
    /,
    *,
    key: list[str] | None = None,
    head: str | None = None,
    public_key: bool = False,
    json: bool = False,
) -> int:
    """Check that a log is intact, and who sealed it. A fleet's runs are checked with it.

    Exits with 0 only if all of it is intact and sealed by a key that you trust.

    Parameters
    ----------
    run
        An id or its prefix, `last`, or the path of a log.
    key
        Also trust this public key, or those in this file.
    head
        The last hash, as you kept it elsewhere. The log must end in it.
    public_key
        Only print your own public key, for others to check your logs with.
    json
        Print the report as JSON.
    """
    if public_key:
        return _print_public_key(json)
    found = verify_log(_newest_log(run), keys=key or (), head=head)
    if json:
        print_json({"ok": found.ok, "intact": found.intact, **_storable(found)})
    else:
        out("\n".join(_report(found, head is not None)))
    return 0 if found.ok else FAILED


def _storable(found: Verification) -> dict[str, Any]:
    fields = msgspec.structs.asdict(found) | {"named": list(map(_storable, found.named))}
    return {name: as_text(one) if isinstance(one, str) else one for name, one in fields.items()}


def _print_public_key(json: bool) -> int:
    try:
        public = own_key().public
    except BadKey as error:
        raise UsageError(*error.args) from None
    if json:
        print_json({"key": public})
    else:
        out(public)
    return 0


def _newest_log(run: str) -> Path:
    log = resolve(run, Path.cwd())[-1]
    if "/" in run or not is_among_runs(log):
        return log
    # A chain is followed only as far as its first gap, and the log after a gap shows it.
    root = chain_of(log.parent.name)
    return all_chains(log.parent.parent, root).get(root, [log])[-1]


def _report(found: Verification, has_head: bool) -> list[str]:
    if found.ok:
        lines = [f"Intact, and sealed by {found.signer}: {count(found.events, 'event')}."]
    else:
        lines = [f"{_HEADINGS[found.state]}: {found.problem}"]
    others = [other for other in found.named if not other.ok and other.problem != found.problem]
    lines += [f"{_HEADINGS[other.state]}: {other.problem}" for other in others]
    if not found.intact:
        return lines
    if not found.ok:
        lines.append(f"The chain of its {count(found.events, 'event')} is unbroken.")
    if found.torn:
        lines.append("Its last line is torn, and was left out.")
    states = Counter(other.state for other in found.named)
    if states["sealed"]:
        lines.append(f"It names {count(states['sealed'], 'other log')} with a trusted seal.")
    if states["vouched"]:
        lines.append(f"A seal vouches for {count(states['vouched'], 'crashed log')}, by hash.")
    if found.state == "unknown_key":
        lines.append(
            "Anyone can make a key. Get theirs from whoever ran it, then give it with --key, "
            f"or save it in {trusted_folder()}."
        )
    return [*lines, f"Last hash: {found.hash}{', as you gave it' if has_head else ''}"]
