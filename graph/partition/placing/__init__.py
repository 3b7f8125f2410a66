"""Which devices each node may go to, and the placement that needs no search."""
