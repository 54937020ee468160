"""The states of a run's workspace, and the one table of what may happen in each.

No work is lost because the table has no row that resets an unsaved workspace, or lets hooks run
over one. The only way from unsaved to saved is a save, or the loss of a remote workspace.
"""

from enum import Enum, auto


class State(Enum):
    """A local workspace outlives its sandbox. A remote one is only `SAVED`, `UNSAVED` or `GONE`.

    `UNSAVED`: it may hold work that is nowhere else.
    `LITTERED`: hooks have run again, and the last good state has yet to be put back over them.
    `LOST`: its sandbox is lost, or is only fit for saving, and no other is ready yet.
    `GONE`: it went with its sandbox.
    """

    SAVED = auto()
    UNSAVED = auto()
    LITTERED = auto()
    LITTERED_UNSAVED = auto()
    LOST = auto()
    LOST_UNSAVED = auto()
    LOST_LITTERED = auto()
    LOST_LITTERED_UNSAVED = auto()
    GONE = auto()

    @property
    def unsaved(self) -> bool:
        return TRANSITIONS[Step.SAVE].get(self, self) is not self

    @property
    def littered(self) -> bool:
        return self in (
            State.LITTERED,
            State.LITTERED_UNSAVED,
            State.LOST_LITTERED,
            State.LOST_LITTERED_UNSAVED,
        )

    @property
    def lost(self) -> bool:
        """Whether it needs a new sandbox."""
        return TRANSITIONS[Step.START_SANDBOX][self] is not self

    def after(self, step: "Step") -> "State":
        if self not in TRANSITIONS[step]:
            raise RuntimeError(f"{step.name} is not allowed while the workspace is {self.name}")
        return TRANSITIONS[step][self]


class Step(Enum):
    CHANGE = auto()
    SAVE = auto()
    RESET = auto()
    RERUN_HOOKS = auto()
    LOSE_SANDBOX = auto()
    LOSE_WORKSPACE = auto()
    START_SANDBOX = auto()


TRANSITIONS = {
    Step.CHANGE: {
        State.SAVED: State.UNSAVED,
        State.UNSAVED: State.UNSAVED,
        State.LITTERED: State.LITTERED_UNSAVED,
        State.LITTERED_UNSAVED: State.LITTERED_UNSAVED,
        State.LOST: State.LOST_UNSAVED,
        State.LOST_UNSAVED: State.LOST_UNSAVED,
        State.LOST_LITTERED: State.LOST_LITTERED_UNSAVED,
        State.LOST_LITTERED_UNSAVED: State.LOST_LITTERED_UNSAVED,
    },
    Step.SAVE: {
        State.SAVED: State.SAVED,
        State.UNSAVED: State.SAVED,
        State.LITTERED: State.LITTERED,
        State.LITTERED_UNSAVED: State.LITTERED,
        State.LOST: State.LOST,
        State.LOST_UNSAVED: State.LOST,
        State.LOST_LITTERED: State.LOST_LITTERED,
        State.LOST_LITTERED_UNSAVED: State.LOST_LITTERED,
    },
    Step.RESET: {
        State.SAVED: State.SAVED,
        State.LITTERED: State.SAVED,
        State.LOST: State.LOST,
        State.LOST_LITTERED: State.LOST,
        State.GONE: State.GONE,
    },
    Step.RERUN_HOOKS: {
        State.LOST: State.LOST_LITTERED,
        State.LOST_LITTERED: State.LOST_LITTERED,
    },
    Step.LOSE_SANDBOX: {
        State.SAVED: State.LOST,
        State.UNSAVED: State.LOST_UNSAVED,
        State.LITTERED: State.LOST_LITTERED,
        State.LITTERED_UNSAVED: State.LOST_LITTERED_UNSAVED,
        State.LOST: State.LOST,
        State.LOST_UNSAVED: State.LOST_UNSAVED,
        State.LOST_LITTERED: State.LOST_LITTERED,
        State.LOST_LITTERED_UNSAVED: State.LOST_LITTERED_UNSAVED,
    },
    Step.LOSE_WORKSPACE: {
        State.SAVED: State.GONE,
        State.UNSAVED: State.GONE,
        State.GONE: State.GONE,
    },
    Step.START_SANDBOX: {
        State.SAVED: State.SAVED,
        State.UNSAVED: State.UNSAVED,
        State.LITTERED: State.LITTERED,
        State.LITTERED_UNSAVED: State.LITTERED_UNSAVED,
        State.LOST: State.SAVED,
        State.LOST_UNSAVED: State.UNSAVED,
        State.LOST_LITTERED: State.LITTERED,
        State.LOST_LITTERED_UNSAVED: State.LITTERED_UNSAVED,
        State.GONE: State.SAVED,
    },
}
