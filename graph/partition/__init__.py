"""Cutting a graph into segments for devices. It takes device objects, and names none of them."""
