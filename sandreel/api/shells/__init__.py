"""`sandreel shell`: into a live sandbox, or one that is rebuilt from saved work."""
