"""Runs compiled stages on lanes, with many batches in flight. It knows no particular device."""
