"""The `tiebreak` command. Each command imports what it needs when it runs, so `--help` is quick."""

from tiebreak_server.cli.app import main

__all__ = ["main"]
