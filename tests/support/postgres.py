"""A PostgreSQL server of the tests' own, on loopback."""

import contextlib
import glob
import itertools
import os
import shutil
import subprocess
import tempfile

from tests.support import subjects
from tests.support.processes import free_port

PASSWORD = "correct-horse-4471"
_NOBODY = 65534
_numbers = itertools.count(1)


class Server:
    def __init__(self, folder):
        self._psycopg = subjects.package("psycopg")
        # Debian keeps the server's programs off PATH.
        installed = sorted(glob.glob("/usr/lib/postgresql/*/bin/pg_ctl"))
        self._programs = os.path.dirname(subjects.program(installed[-1] if installed else "pg_ctl"))
        self._folder, self.port = folder, free_port()
        # PostgreSQL refuses to run as root.
        self._user = {"user": _NOBODY, "group": _NOBODY} if os.geteuid() == 0 else {}
        with open(os.path.join(folder, "password"), "w") as file:
            file.write(PASSWORD)
        for path in (folder, file.name) if self._user else ():
            os.chown(path, _NOBODY, _NOBODY)
        self._run(
            "initdb", "-U", "billing", "-A", "password", "--pwfile", file.name, "-E", "UTF8", "--no-sync"
        )

    def _run(self, program, *arguments):
        command = [os.path.join(self._programs, program), "-D", "data", *arguments]
        subprocess.run(command, cwd=self._folder, check=True, capture_output=True, timeout=120, **self._user)

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self._run("pg_ctl", "start", "-w", "-l", "log", "-o", options)

    def stop(self, mode="fast"):
        self._run("pg_ctl", "stop", "-w", "-m", mode)

    def address(self, database, password=PASSWORD):
        return f"postgresql://billing:{password}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The address of an empty database."""
        name = f"ledger_{next(_numbers)}"
        with self._psycopg.connect(self.address("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.address(name)


@contextlib.contextmanager
def server():
    folder = tempfile.mkdtemp()  # Another user cannot reach pytest's own folders.
    try:
        running = Server(folder)
        running.start()
        try:
            yield running
        finally:
            running.stop("immediate")
    finally:
        shutil.rmtree(folder)
