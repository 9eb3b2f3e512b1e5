"""One door to each outside program."""
