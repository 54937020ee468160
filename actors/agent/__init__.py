"""The Agent actor, and one adapter for each agent CLI."""
