"""The Tiebreak SDK."""
