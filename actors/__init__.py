"""The actors: each a pure machine in a trio shell, with its back ends beside it."""
