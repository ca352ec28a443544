from labs import database, lab  # noqa: F401
