"""Check a model against its readings, and a verdict against the widths of the priors."""
