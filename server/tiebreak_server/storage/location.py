"""Which database a user's words mean. No error here repeats words that may hold a password."""

import re
from pathlib import Path

from tiebreak.errors import InvalidArgument, NotFound

URL_FORM = "postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
# What people write for a database server: another URL, a URL with no scheme or a damaged one, or
# the keyword=value settings of libpq or ODBC.
_NOT_A_PATH = re.compile(
    r"://|^\s*postgres(ql)?:|^[^:/\\]{2,}:.*@|(password|pwd)\s*=|(^|\s)(host|hostaddr|dbname)\s*=",
    re.IGNORECASE,
)


def is_url(location: str) -> bool:
    """Tell a postgresql:// URL from a file's path, and refuse what is neither."""
    if location.startswith(("postgresql://", "postgres://")):
        return True
    if not location.strip():
        raise InvalidArgument("Give the path of a database, or ':memory:' to keep nothing.")
    if _NOT_A_PATH.search(location):
        raise InvalidArgument(
            f"A database is a file's path, or a URL such as {URL_FORM}. This looks like a "
            "server's settings in another form. If there is a file of that name, rename it."
        )
    return False


def default_database() -> Path:
    """It does not depend on the working folder, so a restart from elsewhere finds the sessions."""
    import typer

    # Windows's roaming profile may be a network share, where SQLite is unsafe. Release 0.1 kept
    # the database there. On other systems the two are one folder.
    roaming, local = (
        Path(typer.get_app_dir("tiebreak", roaming=roams)) / "tiebreak.db"
        for roams in (True, False)
    )
    return roaming if roaming.exists() and not local.exists() else local


def locate(db: str | None, *, create: bool = False) -> str:
    """Return the database that --db means. Unless `create`, a file must be there already."""
    if db is not None and is_url(db):
        return db
    if db is None and create:
        default_database().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    location = str(default_database()) if db is None else db
    if not create and not Path(location).expanduser().is_file():
        raise NotFound(f"There is no database at {location}. Name one with --db.")
    return location
