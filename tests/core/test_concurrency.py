import os
import signal

import pytest

from yolo_ghost.core import concurrency
from yolo_ghost.core.signals import stop_on_signals


def handlers(_):
    return os.getpid(), signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT)


@pytest.mark.skipif(not concurrency.FORKS, reason="needs fork")
def test_a_pools_workers_need_no_python_to_run_for_it_to_end_them(monkeypatch):
    monkeypatch.setattr(concurrency, "LEAST_FORKED_ITEMS", 1)
    with stop_on_signals():
        [(worker, *actions)] = concurrency.forked_map(handlers, [0])
    assert worker != os.getpid() and actions == [signal.SIG_DFL, signal.SIG_IGN]
