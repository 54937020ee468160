"""The Supervisor: the life of a run, from set-up to outcome."""
