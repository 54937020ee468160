"""The Gateway: which connection and which model request may pass."""
