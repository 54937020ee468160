"""The event types, and writing and reading a log. Imports no other part of Sandreel."""
