"""Before an agent is paid, make sure that the programs which the check calls are there."""

from sandreel.actors.landing.called_programs import needed_programs
from sandreel.actors.script import Failed
from sandreel.actors.supervisor.context import Context
from sandreel.actors.supervisor.inputs import Script
from sandreel.actors.supervisor.work import Work
from sandreel.actors.watch import brief
from sandreel.events.checks import ProgramsRequested
from sandreel.events.values import Failure


def require_programs(context: Context, work: Work) -> Script[None]:
    """The hooks have run by now, since they may be what installs a program."""
    check = context.rules.check
    names = needed_programs(check) if check and not context.spec.only_checks else ()
    if not (check and names):
        return
    sought = yield from work.insist(lambda: work.ask(ProgramsRequested(names)))
    if sought.missing:
        message = (
            f"The check `{brief(check)}` calls {', '.join(sought.missing)}, which the sandbox "
            "does not have, so no agent was started. Fix the check, or install the program in "
            "the image or with a set-up hook."
        )
        data = {"reason": "program", "programs": list(sought.missing)}
        raise Failed(Failure("check", message, final=True, data=data))
