"""Numba kernels that are compiled on first use, and cached on disk where that is possible."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache

from tiebreak_server.modeling import work

COMPILING = "Compiling the numerical kernels, which only a first run has to do"


class _ExpendableCache(FunctionCache):
    """Numba's own cache fails a call if a power cut has emptied a file, or if the disk is full."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            found = super().load_overload(signature, context)
        except Exception:
            # Unpickling damaged bytes can raise anything.
            found = None
            with suppress(OSError):
                self.flush()
        if found is None and (call := work.current()):
            self._interrupted = call.stage
            call.stage = (COMPILING, 0, 0)
        return found

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)
        if call := work.current():
            call.stage = vars(self).pop("_interrupted", call.stage)


def cached_njit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Like `numba.njit(cache=True, **options)`, but no fault of the cache can fail a call."""

    def decorate(function: Callable[..., Any]) -> Any:
        dispatcher: Any = numba.njit(**options)(function)
        # Numba raises this if there is no folder that it may write to.
        with suppress(RuntimeError):
            dispatcher._cache = _ExpendableCache(function)
        return dispatcher

    return decorate
