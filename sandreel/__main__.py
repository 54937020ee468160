import sys

if not sys.flags.safe_path:
    del sys.path[0]  # The current folder, where an agent's file could pass for a module.

from sandreel.cli import main

main()
