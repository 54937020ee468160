"""The git side of a run: the repository, the private clone, saving and landing."""
