"""The Queue actor: the order in which a fleet's runs land, their batches, and their checks."""
