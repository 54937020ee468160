"""Words for the files that are saved and do not land."""

from collections.abc import Iterator, Sequence

from sandreel.events.values import Debris, IgnoredFiles, SavedWork

MOST_LISTED = 20
_KINDS = {"large": "too large", "outside link": "a link out of the repository"}


def left_out_warnings(saved: SavedWork) -> Iterator[str]:
    if saved.debris:
        debris = _listed([_describe(one) for one in saved.debris])
        yield f"Left out of the commit, and saved under {saved.ref}: {debris}."
    if saved.held_earlier:
        files = _listed(saved.held_earlier)
        yield f"Left out of the commit, since an earlier run left them unfinished: {files}."


def ignored_warning(ignored: IgnoredFiles) -> str:
    sentences = ["The agent wrote files that git ignores, which do not land."]
    if ignored.count:
        sentences.append(
            f"Saved under {ignored.ref}: {_listed(ignored.paths, ignored.count)}. "
            f"Take one with `git restore --source={ignored.ref} -- FILE`."
        )
    if ignored.unsaved_count:
        unsaved = _listed(ignored.unsaved, ignored.unsaved_count)
        sentences.append(f"Too large or too many to save, or unreadable: {unsaved}.")
    return " ".join(sentences)


def ignored_feedback(ignored: IgnoredFiles) -> str:
    files = _listed(ignored.paths + ignored.unsaved, ignored.count + ignored.unsaved_count)
    return (
        f"git ignores these files that you wrote, so the check did not have them: {files}. "
        "If they belong to the work, change the ignore rule or use `git add -f`, and commit them."
    )


def _describe(debris: Debris) -> str:
    files = f"{debris.files:,} files, " if debris.files > 1 else ""
    return f"{debris.path} ({files}{_KINDS.get(debris.kind, debris.kind)})"


def _listed(names: Sequence[str], total: int = 0) -> str:
    more = max(total, len(names)) - len(names[:MOST_LISTED])
    return ", ".join(names[:MOST_LISTED]) + (f" and {more:,} more" if more else "")
