"""Work on stored runs: cleaning up, and export."""
