"""Each log's summary, and all of a repository's runs at a glance."""
