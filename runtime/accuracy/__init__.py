"""Comparing a plan with fp32, and planning within a budget."""
