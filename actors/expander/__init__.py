"""The Expander: the prompt for each iteration."""
