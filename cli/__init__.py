"""The `partita` command: one file a command. Each imports what it needs when it runs, to start quickly."""
