"""Fleets: opened, resumed or replayed, from a script or a task file."""
