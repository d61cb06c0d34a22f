"""The tensors that resuming needs, and the lock that keeps two runs from one checkpoint."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout
from torch import nn

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.storage import writing
from yolo_ghost.models.weights.file import TRAINING, State, load_state, prefixed, read_state, under
from yolo_ghost.training.optimiser import Optimiser


class TrainingState(NamedTuple):
    modules: Mapping[str, nn.Module]
    optimiser: Optimiser

    def tensors(self) -> State:
        state = prefixed("optimiser", self.optimiser.state())
        for name, module in self.modules.items():
            state |= prefixed(name, module.state_dict())
        return prefixed(TRAINING, state)

    def restore(self, path: Path) -> None:
        state = under(TRAINING, read_state(path, training=True))
        for name, module in self.modules.items():
            load_state(module, under(name, state), path)
        self.optimiser.restore(under("optimiser", state))


@contextmanager
def locked(file: Path, out: Path) -> Iterator[None]:
    """The system releases the lock of a killed run. A folder made only for it is removed."""
    folder_existed, lock = file.parent.exists(), FileLock(file, timeout=0)
    with writing(file):
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"{out}: another run is using it now; choose another --out") from None
    try:
        yield
    finally:
        with suppress(OSError):
            file.unlink()
        lock.release()
        if not folder_existed:
            with suppress(OSError):
                file.parent.rmdir()
