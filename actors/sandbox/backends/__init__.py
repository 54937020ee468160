"""The built-in sandboxes, a folder for each kind, and what they share. `catalog` lists them."""
