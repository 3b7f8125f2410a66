"""Finding good placements. They are held as columns of an array, so that numpy weighs thousands at once."""
