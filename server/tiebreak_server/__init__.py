"""The Tiebreak server."""
