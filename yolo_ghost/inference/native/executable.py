"""A compiled program in memory, and the buffers and threads that it runs with."""

import ctypes
import json
import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np
from llvmlite import binding

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.spec import ANCHORS_PER_LEVEL, STRIDES
from yolo_ghost.core.structures import Candidates
from yolo_ghost.inference.native import abi
from yolo_ghost.inference.native.target import machine
from yolo_ghost.media.pixels import Pixels

# The coarsest map has 13 rows at 416, so more threads on one frame would mostly wait.
MOST_THREADS_A_FRAME = 4
PAGE = 4096


def _aligned(size: int) -> Any:
    raw = np.zeros(size + PAGE, np.uint8)
    return raw[-raw.ctypes.data % PAGE :][:size]


class _Workspace:
    """One caller's buffers, for any input up to a size."""

    def __init__(self, program: abi.Program, area: int, width: int) -> None:
        self.area, self.width = area, width
        maps = [shape for buffer in program.buffers for shape in buffer]
        slack = -(-abi.SLACK_CELLS * max(pitch for _, pitch in maps) // abi.LINE) * abi.LINE
        sizes = [max(pitch * width // stride for stride, pitch in maps if stride)]
        sizes += [
            max(pitch * (area // stride**2 if stride else 1) for stride, pitch in buffer)
            for buffer in program.buffers
        ]
        spans = [(size // abi.LINE + 2) * abi.LINE + slack for size in sizes]
        starts = np.cumsum([0, *spans]) + slack
        self._memory = _aligned(starts[-1])
        self.zeros = self._memory.ctypes.data + slack
        middles = starts[1:-1] + np.array(sizes[1:]) // (2 * abi.LINE) * abi.LINE
        self.middles = (self._memory.ctypes.data + middles).tolist()
        rows = sum(area // stride**2 + abi.SLACK_CELLS for stride in STRIDES) * ANCHORS_PER_LEVEL
        self.outputs = [np.empty((rows, fields), np.float32) for fields in program.fields]


def _check_shape(image: Pixels) -> None:
    """The machine code checks no bounds."""
    fits = image.shape[2:] == (3,) and not any(side % STRIDES[-1] for side in image.shape[:2])
    if not (fits and image.size and image.dtype == np.uint8):
        raise InputError(
            f"native takes RGB uint8 with sides that are multiples of {STRIDES[-1]}, "
            f"not {image.dtype} of shape {image.shape}"
        )


class Executable:
    """`content` is the program's description on one line, its machine code and its constants."""

    def __init__(self, content: bytes) -> None:
        code_start = content.index(b"\n") + 1
        self.program = abi.Program(*json.loads(content[:code_start]))
        code_end = code_start + self.program.code_bytes
        self._constants = _aligned(len(content) - code_end)
        self._constants[:] = np.frombuffer(content, np.uint8, offset=code_end)

        self._code = content[code_start:code_end]
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine())
        self._engine.add_object_file(binding.ObjectFileRef.from_data(self._code))
        self._engine.finalize_object()
        signature = ctypes.CFUNCTYPE(
            None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p
        )
        self._entry = signature(self._engine.get_function_address(abi.ENTRY))
        self._yield = ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value
        # A pool for each process: a forked child inherits the pool, but not its threads.
        self._helpers = cache(lambda _, threads: ThreadPoolExecutor(threads - 1))
        self._idle: list[_Workspace] = []

    def __call__(self, image: Pixels, threads: int = 1, conf: float | None = None) -> Candidates:
        """With `conf`, only the candidates whose objectness reaches it."""
        _check_shape(image)
        height, width = image.shape[:2]
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = _Workspace(self.program, height * width, width)
        if height * width > workspace.area or width > workspace.width:
            area = max(height * width, workspace.area)
            workspace = _Workspace(self.program, area, max(width, workspace.width))
        threads = min(threads, MOST_THREADS_A_FRAME)
        candidates = self._run(np.ascontiguousarray(image), workspace, threads, conf or 0.0)
        self._idle.append(workspace)
        return candidates

    def _run(self, image: Pixels, workspace: _Workspace, threads: int, conf: float) -> Candidates:
        height, width = image.shape[:2]
        rows = (height * width // stride**2 * ANCHORS_PER_LEVEL for stride in STRIDES)
        *starts, count = accumulate(rows, initial=0)
        addresses = []
        for output in workspace.outputs:
            first = output.ctypes.data
            addresses += [first + output.strides[0] * start for start in starts]
        least = np.float32(conf)
        pixels, constants = image.ctypes.data, self._constants.ctypes.data
        fixed = [
            height,
            width,
            pixels,
            constants,
            workspace.zeros,
            self._yield,
            least.view(np.int32),
        ]
        table = np.array(fixed + addresses + workspace.middles, np.int64)
        counters = np.zeros(self.program.steps * abi.COUNTERS, np.int64)

        # `held` keeps the memory for a helper that outlives this call, as after Ctrl-C.
        def take_part(thread: int, held: object = (image, workspace)) -> None:
            self._entry(table.ctypes.data, thread, threads, counters.ctypes.data)

        for thread in range(1, threads):
            self._helpers(os.getpid(), threads).submit(take_part, thread)
        take_part(0)
        boxes, objectness, classes = workspace.outputs
        kept = np.flatnonzero(objectness[:count] >= least)
        return Candidates(boxes.take(kept, 0), objectness.take(kept), classes.take(kept, 0))
