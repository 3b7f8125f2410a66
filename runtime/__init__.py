"""The public `partition` and `Engine`: plan, compile, run, and plan again."""
