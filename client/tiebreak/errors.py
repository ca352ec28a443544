"""Every error that Tiebreak raises. The server raises the same classes that a script catches."""

# The trailing gRPC metadata that carries the name of an error's class.
METADATA_KEY = "tiebreak-error"


class Error(Exception):
    """The base of all Tiebreak errors."""

    # The name of the gRPC status, and the HTTP status, that the error travels as.
    status = "UNKNOWN"
    http_status = 500


class InvalidArgument(Error, ValueError):
    """A file, an observation or a request is wrong. Nothing was changed."""

    status, http_status = "INVALID_ARGUMENT", 400


class LimitExceeded(InvalidArgument):
    """Input is past a stated limit, which the message names. Nothing was changed."""


class NotFound(Error):
    """There is no session of that name."""

    status, http_status = "NOT_FOUND", 404


class AlreadyExists(Error):
    """A session's name, or a request id, was already used for something else."""

    status, http_status = "ALREADY_EXISTS", 409


class FailedPrecondition(Error):
    """The request does not fit what is stored, such as a file that differs from the session's."""

    status, http_status = "FAILED_PRECONDITION", 409


class PluginError(Error):
    """An operator's function is missing, raised, or returned something unusable. Nothing was
    changed."""

    status, http_status = "FAILED_PRECONDITION", 409


class Unauthenticated(Error):
    """The token is missing or wrong."""

    status, http_status = "UNAUTHENTICATED", 401


class PermissionDenied(Error):
    """The token may only read."""

    status, http_status = "PERMISSION_DENIED", 403


class Busy(Error):
    """The server, or one session, has too many calls at once. The SDK waits and tries again."""

    status, http_status = "RESOURCE_EXHAUSTED", 429


class StorageError(Error):
    """The database cannot be read or written, for instance because its disk is full."""

    status, http_status = "RESOURCE_EXHAUSTED", 507


class Unavailable(Error):
    """The server, or its database, cannot be reached. A change may or may not have been stored:
    send it again with the same id."""

    status, http_status = "UNAVAILABLE", 503


class DeadlineExceeded(Error):
    """No answer came in time. A change may still be stored: send it again with the same id."""

    status, http_status = "DEADLINE_EXCEEDED", 504


class Cancelled(Error):
    """The call was cancelled before it had a result."""

    status, http_status = "CANCELLED", 499


class InternalError(Error):
    """A fault in Tiebreak. The message has an id that the server's log explains."""

    status, http_status = "INTERNAL", 500
