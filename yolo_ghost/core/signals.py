"""One way to stop: Ctrl-C, `kill` and a closed terminal all raise KeyboardInterrupt."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from types import FrameType

# Windows has no SIGHUP.
STOP_SIGNALS = [stop for stop in signal.Signals if stop.name in ("SIGINT", "SIGTERM", "SIGHUP")]
WORKER_GRACE_SECONDS = 20


@dataclass
class Stop:
    requested: bool = False


@contextmanager
def _handling(act: Callable[[], None]) -> Iterator[None]:
    """Only the main thread may set handlers. An ignored signal, as under `nohup`, stays so."""
    owner = os.getpid()

    def handle(number: int, _: FrameType | None) -> None:
        if os.getpid() == owner:
            act()
        elif number == signal.SIGTERM:
            # A forked worker inherits this handler, and its pool ends it with SIGTERM.
            os._exit(0)

    on_main = threading.current_thread() is threading.main_thread()
    earlier = {
        number: signal.signal(number, handle)
        for number in (STOP_SIGNALS if on_main else ())
        if signal.getsignal(number) not in (signal.SIG_IGN, None)
    }
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _interrupt() -> None:
    raise KeyboardInterrupt


def stop_on_signals() -> AbstractContextManager[None]:
    """Within it, SIGTERM and SIGHUP act as Ctrl-C."""
    return _handling(_interrupt)


@contextmanager
def deferred_stop() -> Iterator[Stop]:
    """Hold the first signal back until the block ends; a second one acts at once.

    A long block looks at `requested` at its safe points, and leaves when it is set.
    """
    stop = Stop()

    def request() -> None:
        if stop.requested:
            _interrupt()
        stop.requested = True

    with _handling(request):
        yield stop
    if stop.requested:
        _interrupt()


def end_with_pool() -> None:
    """Let a pool's SIGTERM end a worker, and leave Ctrl-C to the parent.

    A handler in Python would never run if the signal came just as the worker began to wait.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def outlast_stop() -> None:
    """Keep a worker alive after a stop signal, so that its parent has time to save."""

    def leave_later(number: int, _: FrameType | None) -> None:
        timer = threading.Timer(WORKER_GRACE_SECONDS, os._exit, [0])
        timer.daemon = True
        timer.start()

    for number in STOP_SIGNALS:
        signal.signal(number, leave_later if number == signal.SIGTERM else signal.SIG_IGN)
