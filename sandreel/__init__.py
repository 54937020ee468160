"""Run coding agents unattended, in sandboxes, with a log that replays."""
