"""Servers that start in milliseconds, for runs that kill hundreds of them.

Each is forked from a process that has imported this module, and so has loaded the code but has
opened no database and started no gRPC. From there it runs `tiebreak serve` like any other.
"""

import multiprocessing
import os
import sys

from tests.servers import Server

import tiebreak_server.api.server  # noqa: F401
from tiebreak_server.adaptive.engine import warm_up
from tiebreak_server.cli import main

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__, "psycopg"])
warm_up()


def _serve(arguments, log):
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), sys.stderr.fileno())
    sys.argv = ["tiebreak", *arguments]
    main()


class _Process(_CONTEXT.Process):
    """With the names that `subprocess.Popen` has."""

    def poll(self):
        return self.exitcode

    def wait(self):
        self.join()


class ForkedServer(Server):
    def _launch(self):
        process = _Process(target=_serve, args=(self._arguments, self._log.name))
        process.start()
        return process
