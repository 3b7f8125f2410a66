"""`partita demo`, with its clip maker and its packaged detector."""
