import logging
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import yolo_ghost
from tests.support import ROOT, SHARED
from yolo_ghost.cli.main import main
from yolo_ghost.core.concurrency import limit_spinning
from yolo_ghost.data.synthetic import write_shapes

limit_spinning()
# A shell ignores Ctrl-C in what it runs in the background.
signal.signal(signal.SIGINT, signal.default_int_handler)
if "PYTEST_XDIST_WORKER" in os.environ:
    # Two workers with a thread for each core would slow each other several times.
    os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["YOLO_GHOST_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def own_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def log_as_a_library():
    """A command sends the log to its own standard error, where `caplog` would not see it."""
    log = logging.getLogger("yolo_ghost")
    log.handlers, log.propagate = [], True
    log.setLevel(logging.NOTSET)


@pytest.fixture(autouse=True)
def brief_timing(monkeypatch):
    monkeypatch.setattr("yolo_ghost.inference.timing.ROUNDS", 1)
    monkeypatch.setattr("yolo_ghost.inference.timing.FRAMES", 2)


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the real data sets in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("shapes"), train=96, val=24)


@pytest.fixture(scope="session")
def trained(shapes, tmp_path_factory):
    """A detector of the shapes, trained from random weights."""
    out = tmp_path_factory.mktemp("trained")
    return yolo_ghost.train(shapes, out=out, init="scratch", size=128, epochs=30, device="cpu")


class Run(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    def run(*words):
        capsys.readouterr()
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return Run(status, *capsys.readouterr())

    return run


@pytest.fixture
def python():
    """Runs Python in a process of its own."""

    def run(*words, check=True, **environment):
        done = subprocess.run(
            [sys.executable, *map(str, words)],
            capture_output=True,
            text=True,
            timeout=300,
            cwd=Path.cwd(),
            env=os.environ | {"PYTHONPATH": str(ROOT)} | environment,
        )
        assert not check or done.returncode == 0, done.stderr
        return Run(done.returncode, done.stdout, done.stderr)

    return run
