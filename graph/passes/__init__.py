"""Transformations of a graph. Each is a pure function, iterative, and linear in the graph."""
