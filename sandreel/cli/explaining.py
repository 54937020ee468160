"""`sandreel why` and `sandreel diff`. They need no git, engine or network."""

from pathlib import Path

from sandreel.cli.adapters import load_adapters
from sandreel.cli.terminal import FAILED, out, print_json
from sandreel.replay.catalog import resolve
from sandreel.replay.logs import up_to_log
from sandreel.replay.why import explain


def why(
    run: str = "last",
    seq: int | None = None,
    /,
    *,
    log: int | None = None,
    adapter: list[str] | None = None,
    json: bool = False,
) -> int:
    """Say why a run ended as it did, or why one event came about.

    For a fleet, the runs that failed are grouped by cause.

    Parameters
    ----------
    run
        An id, the start of one, `last`, or the path of a log or an archive.
    seq
        The event to explain, by default the outcome.
    log
        Which log of a resumed run, by default the last.
    adapter
        MODULE:NAME of an agent of your own, to read its words in the middle of an iteration.
    json
        Print the explanation as JSON.
    """
    logs = up_to_log(resolve(run, Path.cwd()), log)
    found = explain(logs, seq, adapters=load_adapters(adapter))
    if json:
        print_json(found)
    else:
        out("\n".join(found.lines))
    return FAILED if found.status == "damaged" else 0
