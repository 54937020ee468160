"""Docker and Podman."""
