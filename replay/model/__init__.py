"""The read model: one fold from a run's events to the things that its reports speak of."""
