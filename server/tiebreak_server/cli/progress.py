"""Progress on standard error, whenever a command has been silent for a while."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import TYPE_CHECKING, Any, TextIO

from tiebreak_server.modeling import work

if TYPE_CHECKING:
    from tiebreak.results import Activity

# The silence after which a line is printed: at first, as a share of the time so far, and at most.
_FIRST_SECONDS, _SHARE, _MOST_SECONDS = 1.5, 0.15, 30.0
_LOOK_SECONDS = 0.1


class _Watcher(work.Work):
    def __init__(self) -> None:
        super().__init__()
        self.finished = threading.Event()
        self.last_output = time.monotonic()
        # An unfinished line is a prompt, or a command's own display of progress.
        self.mid_line = False

    def watch(self, stream: TextIO) -> None:
        while not self.finished.wait(_LOOK_SECONDS):
            patience = min(max(_FIRST_SECONDS, _SHARE * self.seconds), _MOST_SECONDS)
            if not self.mid_line and time.monotonic() - self.last_output >= patience:
                stage, done, total = self.progress()
                parts = f": {done:,} of {total:,}" if total else ""
                line = "".join(c if c.isprintable() else " " for c in f"{stage}{parts}")
                stream.write(f"{line} ({self.seconds:.0f} s)\n")
                self.last_output = time.monotonic()


class _Noted:
    """A stream that tells the watcher of each write."""

    def __init__(self, stream: TextIO, watcher: _Watcher) -> None:
        self._stream, self._watcher = stream, watcher

    def write(self, text: str) -> int:
        written = self._stream.write(text)
        if text:
            self._watcher.last_output = time.monotonic()
            self._watcher.mid_line = not text.endswith("\n")
        return written

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def shown() -> Iterator[None]:
    """Show the progress that the block reports to `modeling.work`."""
    with _Watcher() as watcher:
        thread = threading.Thread(target=watcher.watch, args=(sys.stderr,), daemon=True)
        out: Any = _Noted(sys.stdout, watcher)
        err: Any = _Noted(sys.stderr, watcher)
        thread.start()
        try:
            with redirect_stdout(out), redirect_stderr(err):
                yield
        finally:
            watcher.finished.set()
            thread.join()


def hide() -> None:
    """Show no more progress, because the command now waits for its user, or serves."""
    if isinstance(watcher := work.current(), _Watcher):
        watcher.finished.set()


def relay(activity: "Activity") -> None:
    """Show a server's progress as this command's own."""
    work.report(activity.stage, activity.done, activity.total)
