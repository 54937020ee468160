"""The sandboxes that run on this machine: bubblewrap, and none at all."""
