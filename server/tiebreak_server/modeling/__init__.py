"""From an experiment file to checked formulas, distributions and a design space."""
