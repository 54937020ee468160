"""Connections into and out of a container that has no network, over one exec's streams."""
