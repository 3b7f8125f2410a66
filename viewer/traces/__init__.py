"""A run's spans, as the page's timeline and as a trace file."""
