"""The operator's own functions and distributions. They never come over the wire."""

import inspect
import os
import runpy
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tiebreak.errors import PluginError
from tiebreak_server.modeling.functions import FUNCTIONS, Plugins
from tiebreak_server.modeling.plugins import is_distribution
from tiebreak_server.modeling.prior import FAMILIES

Source = str | os.PathLike[str] | Callable[..., Any] | Mapping[str, Callable[..., Any]]
_MODULE = "tiebreak_plugin"


def load_plugins(sources: Source | Iterable[Source] | None) -> Plugins:
    """Return the functions of Python files, of dicts by name, and functions given as they are."""
    single = isinstance(sources, str | os.PathLike | Mapping) or callable(sources)
    listed: Any = [sources] if single else sources or ()
    plugins: dict[str, Callable[..., Any]] = {}
    for source in listed:
        for name, function in _functions(source).items():
            if not (str(name).isidentifier() and (callable(function) or is_distribution(function))):
                kind = "a function or a distribution"
                raise PluginError(f"The plugin {name!r} must be {kind}, with a plain name.")
            family = is_distribution(function) and name in (*FAMILIES, "mixture", "truncated")
            if name in plugins or name in FUNCTIONS or family:
                raise PluginError(f"The plugin {name} is defined already. Rename it.")
            plugins[name] = function
    return plugins


def _functions(source: Source) -> Mapping[str, Callable[..., Any]]:
    if isinstance(source, Mapping):
        return source
    if callable(source):
        return {getattr(source, "__name__", repr(source)): source}
    try:
        names = runpy.run_path(os.fspath(source), run_name=_MODULE)
    except Exception as error:
        raise PluginError(f"Cannot load the plugin {source}: {error!r}.") from error
    # What the file imports is not offered to formulas, which anyone with a token may write.
    own = [name for name, value in names.items() if _is_own(name, value)]
    if not (offered := names.get("__all__", own)):
        raise PluginError(
            f"The plugin {source} defines no function whose name starts with a letter."
        )
    return {name: names.get(name) for name in offered}  # type: ignore[misc]


def _is_own(name: str, value: object) -> bool:
    usable = is_distribution(value) or (callable(value) and not inspect.isclass(value))
    return usable and not name.startswith("_") and getattr(value, "__module__", "") == _MODULE
