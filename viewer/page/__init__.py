"""The interactive page: what it is told of a plan, and its scripts and styles in `static/`."""
