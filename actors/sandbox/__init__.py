"""The Sandbox actor, the sandboxes that it can drive, and the git workspace."""
