"""Feed a log to the machines again: replay, states, stepping and what-if."""
