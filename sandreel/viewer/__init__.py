"""Runs in a browser: served from this machine, or written as one file."""
