"""A plan as boxes and links: what they are, where they go, and the still pictures."""
