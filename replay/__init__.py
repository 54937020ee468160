"""All that reads a log.

`logs` finds and checks them, and `index` sums them up. `debugging` feeds one to the machines again,
and `explaining` and `comparing` build on that. `auditing`, `blame` and `tracing` need no machine.
"""
