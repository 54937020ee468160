"""Kubernetes: one pod for as long as the sandbox is open."""
