"""Find logs, check them, and read what they record."""
