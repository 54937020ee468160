"""Where tasks come from. A tracker lists the open ones and closes one, always on the host."""

from sandreel.trackers.commands import Commands
from sandreel.trackers.folder import Folder
from sandreel.trackers.issues import Issues
from sandreel.trackers.protocol import Task, Tracker, TrackerError

__all__ = ["Commands", "Folder", "Issues", "Task", "Tracker", "TrackerError"]
