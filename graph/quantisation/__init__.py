"""Narrow precisions: the ranges of values, and graphs with and without their quantisation."""
