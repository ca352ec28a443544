"""Real servers on loopback, for tests and benchmarks: Tiebreak's, and PostgreSQL.

As a script, `start` leaves a PostgreSQL cluster running and prints its URL, and `stop URL` ends it.
"""

import contextlib
import glob
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tiebreak

TIEBREAK = [sys.executable, "-m", "tiebreak_server"]


def free_port():
    """Return a free port below the range that outgoing connections take theirs from."""
    for _ in range(100):
        port = 20_000 + secrets.randbelow(12_000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise RuntimeError("There is no free port.")


def _listens(process, port):
    """Wait for a process to listen, and return False if it does not."""
    for _ in range(12_000):
        if process.poll() is not None:
            break
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return True
        time.sleep(0.01)
    return False


class Server:
    """`tiebreak serve` in a process of its own. It keeps its port when it is started again."""

    def __init__(self, database, *options, http_port=0, **popen):
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        arguments = ["--db", database, "--port", self.port, "--http-port", http_port, *options]
        self._arguments, self._popen = ["serve", *map(str, arguments)], popen
        self._log = tempfile.NamedTemporaryFile("r")  # noqa: SIM115
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
        self._log.close()

    def _launch(self):
        with open(self._log.name, "a") as log:
            return subprocess.Popen([*TIEBREAK, *self._arguments], stderr=log, **self._popen)

    def start(self, wait=True):
        self.process = self._launch()
        return self.wait() if wait else self

    def wait(self):
        if _listens(self.process, self.port):
            return self
        self.kill()
        raise RuntimeError(f"The server did not start:\n{self.log()}")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def connect(self, **options):
        return tiebreak.connect(self.address, **options)

    def log(self):
        self._log.seek(0)
        return self._log.read()


def postgres_programs():
    """Return the folder of PostgreSQL's server programs, or None."""
    found = [*sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb")), shutil.which("initdb")]
    return next((Path(path).resolve().parent for path in reversed(found) if path), None)


def _unprivileged(*command):
    # PostgreSQL refuses to run as root. Popen's own `user` needs a fork, which gRPC makes unsafe.
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command = ["setpriv", "--reuid=postgres", "--regid=postgres", "--init-groups", *command]
    return list(map(str, command))


def _as_owner(program, *arguments):
    command = _unprivileged(postgres_programs() / program, *arguments)
    subprocess.run(command, cwd="/", check=True, stdout=subprocess.DEVNULL)


class Postgres:
    """A new cluster in a temporary folder."""

    def __init__(self):
        port = free_port()
        self.folder = Path(tempfile.gettempdir()) / f"tiebreak-postgres-{port}"
        self.url = f"postgresql://tiebreak@127.0.0.1:{port}/postgres"
        self._options = f"-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"

    def __enter__(self):
        options = ["--username=tiebreak", "--auth=trust", "--encoding=UTF8", "--locale=C"]
        _as_owner("initdb", "--no-sync", *options, self.folder)
        self._control("start")
        return self

    def __exit__(self, *_):
        _remove(self.folder)

    def _control(self, *action):
        _as_owner(
            "pg_ctl", *action, "-D", self.folder, "-o", self._options, "-l", self.folder / "log"
        )

    def crash_and_restart(self):
        """Stop with no checkpoint, so that the restart must recover from the write-ahead log."""
        self._control("restart", "--mode=immediate")


def pgbouncer_program():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


@contextlib.contextmanager
def pgbouncer(url):
    """Yield a URL that reaches the database at `url` through PgBouncer, in transaction mode."""
    from psycopg.conninfo import conninfo_to_dict

    port, target = free_port(), " ".join(f"{k}={v}" for k, v in conninfo_to_dict(url).items())
    with tempfile.NamedTemporaryFile("w", suffix=".ini") as settings:
        settings.write(
            f"[databases]\npooled = {target}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\n"
            "default_pool_size = 3\nserver_round_robin = 1\n"
        )
        settings.flush()
        os.chmod(settings.name, 0o644)
        with subprocess.Popen(_unprivileged(pgbouncer_program(), "-q", settings.name)) as process:
            try:
                if not _listens(process, port):
                    raise RuntimeError("PgBouncer did not start.")
                yield f"postgresql://tiebreak@127.0.0.1:{port}/pooled"
            finally:
                process.kill()


def _remove(folder):
    _as_owner("pg_ctl", "stop", "--mode=immediate", "-D", folder)
    shutil.rmtree(folder)


@contextlib.contextmanager
def empty_schema(url):
    """Yield a URL that sees a new, empty schema of the database at `url`."""
    import psycopg

    schema = f"test_{secrets.token_hex(6)}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"create schema {schema}")
        yield f"{url}?options=-csearch_path%3D{schema}"
        connection.execute(f"drop schema {schema} cascade")


if __name__ == "__main__":
    if sys.argv[1] == "start":
        print(Postgres().__enter__().url)
    else:
        import psycopg

        with psycopg.connect(sys.argv[2]) as connection:
            [(folder,)] = connection.execute("show data_directory")
        _remove(folder)
