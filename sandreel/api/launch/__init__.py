"""From checked settings to a run that is under way, new or resumed."""
