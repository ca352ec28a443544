"""Generated from proto/tiebreak/v1 by `make proto`."""
