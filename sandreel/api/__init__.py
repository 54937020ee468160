"""The Python API. Import its public names from `sandreel` itself."""
