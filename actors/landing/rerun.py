"""In a re-run nothing lands: the commit is only put through the check."""

from sandreel.actors.landing.check import Check
from sandreel.actors.landing.context import Held
from sandreel.actors.landing.inputs import Script
from sandreel.actors.script import Failed
from sandreel.events.landing import LandingFinished, LandingRequested


def only_check(check: Check, request: LandingRequested) -> Script[None]:
    tip = request.past.landed if request.past else None
    try:
        failure = yield from check.run(request, tip, request.work.head)
    except (Held, Failed) as refused:
        failure = refused.failure
    yield LandingFinished(failure)
