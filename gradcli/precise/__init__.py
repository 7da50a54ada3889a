"""Running a graph on mpmath. Floats are object arrays of its numbers; integers and booleans stay as they are."""
