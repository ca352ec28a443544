"""Every error that Tiebreak raises. The server raises the same classes that a script catches."""


class Error(Exception):
    """The base of all Tiebreak errors."""


class InvalidArgument(Error, ValueError):
    """A file, an observation or a request is wrong. Nothing was changed."""


class LimitExceeded(InvalidArgument):
    """Input is past a stated limit, which the message names. Nothing was changed."""


class PluginError(Error):
    """An operator's function raised, or returned something unusable. Nothing was changed."""
