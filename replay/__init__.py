"""All that reads a log: finding, summarising, verifying and replaying."""
