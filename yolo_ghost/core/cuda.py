"""Whether there is a CUDA card that torch can use."""

import ctypes
import logging
import sys
from importlib.util import find_spec

from yolo_ghost.core.errors import importing_extra

log = logging.getLogger(__name__)


def _driver_answers() -> bool:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return driver.cuInit(0) == 0


def cuda_works() -> bool:
    """Importing torch takes seconds, so it is asked only where NVIDIA's driver answers."""
    if not _driver_answers() or find_spec("torch") is None:
        return False
    with importing_extra():
        import torch
    if not torch.cuda.is_available():
        return False
    # A card is "available" even if this build of torch has no kernels for it.
    try:
        torch.ones(1, device="cuda").cpu()
    except RuntimeError as error:
        log.warning("Using the CPU: torch cannot run on the GPU: %s", str(error).partition("\n")[0])
        return False
    return True
