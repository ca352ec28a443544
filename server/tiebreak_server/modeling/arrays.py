"""Array conventions shared by all the numerics.

Parameters vary along the last axis and designs along the one before, so a formula evaluated on
parameters of shape (particles,) and designs of shape (designs, 1) gives (designs, particles).
"""

import mmap
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from tiebreak_server.modeling.compiling import cached_njit, inner_njit

# A NumPy scalar stands in for an array of no dimensions.
Array: TypeAlias = np.ndarray
Values: TypeAlias = Mapping[str, Array]

# Undefined values travel as NaN and are dealt with where they matter, not warned about.
quiet = np.errstate(all="ignore")

# Fixed loops. Sums may be reordered to use SIMD, but NaN and infinity keep their meaning.
_LOOPS: dict[str, Any] = {
    "error_model": "numpy",
    # They have no array expressions, and looking for them takes time.
    "no_rewrites": True,
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
}
kernel: Any = cached_njit(nogil=True, **_LOOPS)
# A part of a kernel, which Python never calls.
helper: Any = inner_njit(**_LOOPS)

# Elements per temporary array: small enough that a formula's temporaries stay in the CPU's cache.
BLOCK = 32_768

# After one large free, glibc keeps its heap instead of page-faulting on every temporary.
np.empty(30_000_000, dtype=np.uint8)
_SPARE_BYTES = 3_000_000


def map_spare_memory() -> None:
    """Have the system map the pages that a session's next tables will take. In a virtual machine,
    doing that during a step can take several times as long as the step itself."""
    np.empty(_SPARE_BYTES, dtype=np.uint8)[:: mmap.PAGESIZE] = 0


def finite(array: Array, **replacements: float) -> Array:
    """Return `np.nan_to_num(array, ...)`, at a fifth of its cost if nothing needs replacing."""
    return array if np.isfinite(array).all() else np.nan_to_num(array, **replacements)  # type: ignore[call-overload]


def blocks(count: int, width: int, size: int = BLOCK) -> Iterator[slice]:
    """Split `count` rows of `width` elements into slices of about `size` elements."""
    rows = max(1, size // max(1, width))
    return (slice(start, min(start + rows, count)) for start in range(0, count, rows))
