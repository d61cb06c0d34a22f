"""Running work side by side, in order, with a bounded queue."""

import multiprocessing
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from yolo_ghost.core import cgroups
from yolo_ghost.core.signals import end_with_pool

FORKS = sys.platform == "linux"
LEAST_FORKED_ITEMS = 20_000


def usable_cores() -> int:
    """The number of cores that this process may run on, within its container's quota."""
    return core_quota() or _visible_cores()


def _visible_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def core_quota() -> int | None:
    """The container's quota, if it is less than the cores that libraries see and would use."""
    quota = min(cgroups.core_limits(), default=None)
    return quota if quota and quota < _visible_cores() else None


def usable_memory() -> int:
    """The bytes that can still be taken without swapping, within the container's limit."""
    import psutil

    return min([psutil.virtual_memory().available, *cgroups.memory_headrooms()])


def limit_spinning() -> None:
    """Call before torch is imported.

    By default OpenMP's idle threads spin for milliseconds, which makes training up to fifty
    times slower as soon as another program wants a core.
    """
    os.environ.setdefault("GOMP_SPINCOUNT", "5000")


def limit_threads() -> None:
    """Call before torch is imported. It starts a thread for each core, whatever the quota."""
    if quota := core_quota():
        os.environ.setdefault("OMP_NUM_THREADS", str(quota))


def forked_map[T, R](work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Like `map`, in other processes if there are enough items for that to pay."""
    if not FORKS or len(items) < LEAST_FORKED_ITEMS or multiprocessing.current_process().daemon:
        yield from map(work, items)
        return
    with multiprocessing.get_context("fork").Pool(min(usable_cores(), 8), end_with_pool) as pool:
        yield from pool.imap(work, items, 1000)


def ordered_map[T, R](work: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """Like `map`. If `items` fails, the results before the failure are given first."""
    if threads == 1:
        yield from map(work, items)
        return
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(threads)
    iterator = iter(items)
    try:
        while True:
            try:
                pending.append(pool.submit(work, next(iterator)))
            except Exception as stop:
                while pending:
                    yield pending.popleft().result()
                if isinstance(stop, StopIteration):
                    return
                raise
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
