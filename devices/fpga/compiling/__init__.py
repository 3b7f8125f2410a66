"""From a segment to a program of launches and byte images."""
