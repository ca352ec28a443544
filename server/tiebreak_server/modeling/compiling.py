"""Numba kernels that are compiled on first use, and cached on disk where that is possible."""

import gc
import operator
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import event
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic

from tiebreak_server.modeling.work import Work


class _CompileCounter(event.Listener):
    """Numba holds its compiler's lock while it calls these. Garbage collections would take a fifth
    of its time, so they wait until it has finished."""

    def on_start(self, _event: object) -> None:
        if not Work.compiling:
            self._collecting = gc.isenabled()
            gc.disable()
        Work.compiling += 1

    def on_end(self, _event: object) -> None:
        Work.compiling -= 1
        if not Work.compiling and self._collecting:
            gc.enable()


event.register("numba:compile", _CompileCounter())


class _LabelledFiles(IndexDataCacheFile):
    """A kill, or two processes that save at once, can leave the index pointing at code for other
    arguments or an older source. That would give wrong numbers, so each file says what it is."""

    def save(self, key: Any, data: Any) -> None:
        super().save(key, ((self._source_stamp, key), data))

    def load(self, key: Any) -> Any:
        found = super().load(key)
        return found[1] if found and found[0] == (self._source_stamp, key) else None


class _ExpendableCache(FunctionCache):
    """Numba's own cache fails a call if a power cut has emptied a file, or if the disk is full."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__(function)
        # Numba looks only at the kernel's own file, though its options and parts may be in others.
        parts = [f.py_func for f in function.__globals__.values() if type(f) is CPUDispatcher]
        changed = sorted({Path(part.__code__.co_filename).stat().st_mtime for part in parts})
        stamp = self._impl.locator.get_source_stamp(), changed, options
        self._cache_file = _LabelledFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # Numba would first import its whole compiler, and SciPy's linear algebra with it. That
            # takes longer than all the rest, and cached code needs none of it.
            return self._load_overload(signature, context)
        except Exception:
            # Unpickling damaged bytes can raise anything. An empty index replaces the old one.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)


def inner_njit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile a function that only kernels call. It needs no wrappers, and is cached with them."""
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(**options)


def cached_njit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Like `numba.njit(cache=True, **options)`, but no fault of the cache can fail a call.

    A kernel cannot make arrays: its caller passes them in. It then needs none of Numba's runtime,
    and is quicker to compile, to load and to call.
    """

    # No kernel is passed as a C function, and each wrapper takes time to compile.
    options |= {"no_cfunc_wrapper": True, "_nrt": False}

    def decorate(function: Callable[..., Any]) -> Any:
        dispatcher: Any = numba.njit(**options)(function)
        # Numba raises this if there is no folder that it may write to.
        with suppress(RuntimeError):
            dispatcher._cache = _ExpendableCache(function, options)
        return dispatcher

    return decorate


def _chooser(beats: Callable[[Any, Any], bool]) -> Any:
    def choose(typing: Any, first: Any, second: Any) -> Any:
        kind = typing.unify_pairs(first, second)

        def generate(context: Any, builder: Any, _signature: Any, pair: Any) -> Any:
            compare = context.get_function(beats, numba.boolean(kind, kind))
            return builder.select(compare(builder, pair[::-1]), *pair[::-1])

        return kind(kind, kind), generate

    return intrinsic(choose)


# `max` and `min` of two numbers in a kernel. Numba compiles a function for each use of its own.
larger, smaller = _chooser(operator.gt), _chooser(operator.lt)


def _caster(source: Any, target: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(target))

    return intrinsic(lambda _typing, _value: (target(source), generate))


# A float's bits as an integer, and back, in a kernel.
as_bits, as_float = _caster(numba.float64, numba.int64), _caster(numba.int64, numba.float64)
