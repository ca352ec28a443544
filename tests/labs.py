"""Labs, databases and scripted experiments for the tests of the service."""

import atexit
import contextlib
import functools
import os
import random
import sqlite3
import time

import pytest

import servers
import tiebreak
from support import case_text
from tiebreak_server.api.access import Access
from tiebreak_server.api.server import running

RETENTION = "particles = 256\nseed = 1\n" + case_text("retention")

LINES = """
particles = 256
seed = 1

[design]
x = { min = 0, max = 4, step = 1 }

[models.flat]
parameters = { a = "normal(0, 1)" }
responses = { y = "normal(a, 0.5)" }

[models.sloped]
parameters = { a = "normal(0, 1)", b = "normal(0, 1)" }
responses = { y = "normal(a + b * x, 0.5)" }
"""

# `slope` is a plugin.
PLUGGED = LINES.replace("b * x", "slope(b, x)")


def require_postgres():
    if not servers.postgres_programs():
        absent = pytest.fail if os.environ.get("CI") else pytest.skip
        absent("PostgreSQL's server is not installed")


@functools.cache
def postgres_url():
    if url := os.environ.get("TIEBREAK_TEST_POSTGRES"):
        return url
    require_postgres()
    stack = contextlib.ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(servers.Postgres()).url


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    """The location of an empty database, of each kind."""
    if request.param == "sqlite":
        yield str(tmp_path / "lab.db")
    else:
        with servers.empty_schema(postgres_url()) as url:
            yield url


@contextlib.contextmanager
def served(database=":memory:", plugins=None, **options):
    """Yield a lab that reaches a server in this process over real gRPC."""
    with (
        running(database, Access(), 0, plugins) as (_, address),
        tiebreak.connect(address, **options) as lab,
    ):
        yield lab


@pytest.fixture
def lab(database):
    with served(database) as connected:
        yield connected


def recall(session, first, last):
    """Run some steps of a retention experiment whose subject depends on nothing but the step."""
    steps = [session.suggest()]
    for index in range(first, last):
        design = steps[-1].design
        recalled = random.Random(index).random() < 0.9 * (design["lag"] + 1) ** -0.4
        steps.append(session.observe(design, {"recalled": recalled}))
    return steps[1:]


def eventually(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("it never happened")


def run_sql(database, *statements):
    """Reach behind the store's back."""
    if "://" in database:
        import psycopg

        connection = psycopg.connect(database, autocommit=True)
    else:
        connection = sqlite3.connect(database, isolation_level=None)
    with contextlib.closing(connection):
        for statement in statements:
            connection.execute(statement)
