"""The real machines in a seeded fake world. See docs/simulation.md."""
