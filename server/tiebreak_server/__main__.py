"""`python -m tiebreak_server` is the `tiebreak` command."""

from tiebreak_server.cli import main

if __name__ == "__main__":
    main()
