"""From a placement to a plan's stages: its segments, and the conversions between them."""
