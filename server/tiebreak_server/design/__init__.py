"""Score designs by a utility, and search a region for the best."""
