import os
import sys
from contextlib import ExitStack
from itertools import count

import pytest

from tests import servers
from tests.support import build, write_many

_prefixes = count()


@pytest.fixture
def pump():
    """A built store, and the paths of its recordings: 18 of one ID and 2 of another."""
    paths = write_many("pump/a/ok", 18) + write_many("pump/b/ok", 2)
    build()
    return paths


@pytest.fixture(scope="package")  # an idle server still takes time from the later tests
def s3_environment(tmp_path_factory):
    with servers.s3_server(tmp_path_factory.mktemp("s3")) as environment:
        yield environment


@pytest.fixture
def s3(s3_environment, monkeypatch):
    """The file system, whose ``.out`` is the URL of an unused prefix."""
    from s3fs import S3FileSystem

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in s3_environment.items():
        monkeypatch.setenv(name, value)
    filesystem = S3FileSystem(use_listings_cache=False, skip_instance_cache=True)
    filesystem.makedirs("features", exist_ok=True)
    filesystem.out = f"s3://features/team {next(_prefixes)}"
    return filesystem


class Cluster:
    def __init__(self, folder, stack, environment):
        self._folder, self._stack, self._environment = folder, stack, environment
        self._numbers, self._workers = count(), []
        scheduler = self._start("scheduler", "--port", 0, "--dashboard-address", "127.0.0.1:0")
        self.address = scheduler.said(r"Scheduler at:\s+(\S+)")[1]

    def _start(self, *arguments):
        command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard"]
        log = self._folder / f"{next(self._numbers)}.log"
        return self._stack.enter_context(servers.running(command, log, OMP_NUM_THREADS="1", **self._environment))

    def workers(self, least):
        """The live worker processes."""
        self._workers = [worker for worker in self._workers if worker.poll() is None]
        while len(self._workers) < least:
            options = ("--nthreads", 1, "--no-nanny", "--dashboard-address", "127.0.0.1:0", "--local-directory", ".")
            self._workers.append(self._start("worker", self.address, *options))
        for worker in self._workers:
            worker.said("Registered to")
        return self._workers


@pytest.fixture(scope="package")
def cluster(s3_environment, tmp_path_factory):
    with ExitStack() as stack:
        started = Cluster(tmp_path_factory.mktemp("dask"), stack, s3_environment)
        started.workers(2)
        yield started
