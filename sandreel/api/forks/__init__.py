"""A new run from the middle of a recorded one."""
