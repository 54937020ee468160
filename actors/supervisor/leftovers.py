"""What the agent left uncommitted: whether it may land, and its way through the project's hooks.

Hooks may take minutes, so they run only once the iteration is accepted: a stop or a crash in one
costs no agent's work.
"""

from functools import partial

from sandreel.actors.script import Failed
from sandreel.actors.supervisor.context import Context
from sandreel.actors.supervisor.inputs import Script
from sandreel.actors.supervisor.left_out import left_out_warnings
from sandreel.actors.supervisor.work import Work
from sandreel.actors.watch import Watch
from sandreel.events.commands import Invocation
from sandreel.events.outcome import Iteration
from sandreel.events.spec import RunSpec
from sandreel.events.values import Checkpoint, Failure, SavedWork
from sandreel.events.workspace import SaveRequested

SUBJECT = "Commit what the agent left uncommitted"
UNFINISHED = Failure(
    "unfinished", "The agent gave no completion signal, so what it left uncommitted has not landed."
)
COMMIT_AGAIN = r"""
left=$(git rev-parse HEAD) || exit
name=$(git cat-file commit HEAD | sed -n '1,/^$/s/^author \(.*\) <.*/\1/p')
email=$(git cat-file commit HEAD | sed -n '1,/^$/s/^author .* <\(.*\)>.*/\1/p')
export GIT_AUTHOR_NAME="$name" GIT_AUTHOR_EMAIL="$email"
export GIT_COMMITTER_NAME="$name" GIT_COMMITTER_EMAIL="$email"
commit() { git commit --quiet --no-gpg-sign --allow-empty -m "$1" -m "$2"; }
git update-ref -m "sandreel: commit through the hooks" HEAD HEAD^ || exit
commit "$1" "$3" && exit
# A formatter refuses the commit whose files it has mended, and passes the next.
git diff-tree -r -z --name-only --no-renames --diff-filter=d HEAD "$left" |
    git update-index -z --stdin || exit
git diff-index --cached --quiet "$left" -- || { commit "$1" "$3" && exit; }
# A hook may insist on Conventional Commits.
[ -x "$(git rev-parse --git-path hooks)/commit-msg" ] && commit "$2" "$3"
"""
"""Makes HEAD again as a person would, so that git runs the hooks. It is given two subjects to try,
and the body."""


def says_done(spec: RunSpec, iteration: Iteration) -> bool:
    """Of a last iteration that ended well, so that any output which was asked for is valid."""
    if iteration.error and iteration.error.question:
        return False
    return bool(iteration.signal or spec.output or spec.mode == "interactive")


class Leftovers:
    def __init__(self, context: Context, work: Work) -> None:
        self._context, self._spec, self._work = context, context.spec, work
        self._body = f"Sandreel-Run: {self._spec.run_id}"
        self._commands = 0

    def may_land(self, iteration: Iteration) -> bool:
        spec, wanted = self._spec, self._context.rules.commit_leftovers
        if wanted is None:
            return spec.git.in_place or spec.git.for_review or says_done(spec, iteration)
        return wanted

    def save(self, iteration: Iteration, label: str) -> Script[SavedWork]:
        """Save a last iteration. Leftovers that need nothing more to land are then in its head."""
        wanted = self._context.rules.commit_leftovers
        request = SaveRequested(label)
        if wanted is not False:
            request = SaveRequested(
                label,
                f"{SUBJECT}\n\n{self._body}",
                hold=not self.may_land(iteration),
                take_up=bool(wanted or self._spec.continues),
            )
        saved = yield from self._work.save_as(request)
        for warning in left_out_warnings(saved):
            yield self._context.warn(warning)
        return saved

    def pass_hooks(self, saved: SavedWork, number: int) -> Script[SavedWork | Failure]:
        """The work with its leftovers committed, or the hooks' refusal."""
        label = f"iteration-{number}-committed"
        return (yield from self._work.insist(partial(self._commit, saved, label)))

    def _commit(self, saved: SavedWork, label: str) -> Script[SavedWork | Failure]:
        context, work = self._context, self._work
        assert saved.leftovers
        yield from work.restore(Checkpoint(saved.leftovers, saved.snapshot))
        if context.hard_halt:
            raise Failed(context.hard_halt)
        self._commands += 1
        watch = Watch(f"commit-{self._commands}")
        argv = ("sh", "-c", COMMIT_AGAIN, "sh", SUBJECT, f"chore: {SUBJECT.lower()}", self._body)
        invocation = Invocation(argv=argv, role="commit", timeout=context.rules.check_timeout)
        context.phase = "running the git hooks"
        exited = yield from context.run_command(watch, invocation)
        if exited.lost:
            raise Failed(Failure("sandbox", exited.lost))
        if context.hard_halt:  # Even after a clean exit, which is how some answer being killed.
            raise Failed(context.hard_halt)
        if not watch.problem:
            return (yield from work.save_as(SaveRequested(label, after_hooks=True)))
        yield from work.restore(work.good)  # The hooks may have changed any file.
        refused = "The project's git hooks refused what the agent left uncommitted."
        message = f"{refused} The commit {watch.problem}"
        return Failure("commit_hook", message, data={"commit": saved.leftovers, **watch.data})
