"""The Landing actor: whether work may land, and the steps by which it does."""
