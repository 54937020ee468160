"""A whole log through the read model."""

from sandreel import LogReader
from sandreel.replay.model.activities import Began
from sandreel.replay.model.fold import RunModel


def updates_of(log):
    records = list(LogReader(log))
    model = RunModel(log, records[0].event.spec, "output")
    return [*(update for record in records for update in model.see(record)), *model.close()]


def begun(updates, kind):
    activities = (update.activity for update in updates if isinstance(update, Began))
    return [activity for activity in activities if isinstance(activity, kind)]
