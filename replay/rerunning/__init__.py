"""What a re-run needs of a run's logs."""
