"""Run an agent again, with its model's answers taken from the record."""
