"""Passes that may make a graph faster. A device keeps each one only where it measures faster."""
