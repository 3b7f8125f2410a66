"""From a segment to a bmodel, through Sophgo's compiler and the cache."""
