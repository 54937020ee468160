"""A tracker's tasks on their way through a fleet. The templates' scripts are made of this."""

from sandreel.backlog.backlog import Backlog, open_backlog
from sandreel.backlog.dispatch import Choice, as_json
from sandreel.backlog.giving_up import LeftOpen, require_signal

__all__ = ["Backlog", "Choice", "LeftOpen", "as_json", "open_backlog", "require_signal"]
