"""A caller's settings: where they come from, and how they are checked."""
