"""What `sandreel init` writes, and how it is fitted to the repository and the machine."""
