"""What a scheduled job needs around `sandreel start`. It is used as `python -m sandreel.ci`."""
