"""The gallery of experiment files that ships with the package."""

from importlib.resources import files

from tiebreak_server.modeling.problems import unknown


def names() -> list[str]:
    entries = (entry.name for entry in files(__name__).iterdir())
    return sorted(name.removesuffix(".toml") for name in entries if name.endswith(".toml"))


def text(name: str) -> str:
    """Return an example's file. Its first line is a comment that states its question."""
    if name not in names():
        raise unknown("The request", "example", name, names())
    return (files(__name__) / f"{name}.toml").read_text(encoding="utf-8")
