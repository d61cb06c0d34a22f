"""The network as machine code made for this CPU: the fastest runtime on x86-64 Linux."""

import ctypes
import json
import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np
from llvmlite import binding

from yolo_ghost.core.cache import cached, digest, source_digest
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.spec import ANCHORS_PER_LEVEL, STRIDES, ModelSpec, parse_spec
from yolo_ghost.core.structures import Candidates
from yolo_ghost.inference.native import abi
from yolo_ghost.inference.native.target import host_features, host_machine, host_name
from yolo_ghost.inference.runtimes.base import Compute
from yolo_ghost.inference.runtimes.graph import Graph
from yolo_ghost.media.pixels import Pixels

# The coarsest map has 13 rows at 416, so more threads on one frame would mostly wait.
MOST_THREADS_A_FRAME = 4
PAGE = 4096


def _aligned(count: int) -> Any:
    raw = np.zeros(count + PAGE // 4, np.float32)
    return raw[-raw.ctypes.data % PAGE // 4 :][:count]


class _Workspace:
    """One caller's buffers, for any input up to a size."""

    def __init__(self, program: abi.Program, area: int, width: int) -> None:
        self.area, self.width = area, width
        maps = [shape for buffer in program.buffers for shape in buffer]
        slack = abi.SLACK_CELLS * max(pitch for _, pitch in maps)
        sizes = [max(pitch * width // stride for stride, pitch in maps if stride)]
        sizes += [
            max(pitch * (area // stride**2 if stride else 1) for stride, pitch in buffer)
            for buffer in program.buffers
        ]
        starts = np.cumsum([0] + [(size // 16 + 2) * 16 + slack for size in sizes]) + slack
        self._memory = _aligned(starts[-1])
        self.zeros = self._memory.ctypes.data + 4 * slack
        middles = starts[1:-1] + np.array(sizes[1:]) // 32 * 16
        self.middles = (self._memory.ctypes.data + 4 * middles).tolist()


def _check_shape(image: Pixels) -> None:
    """The machine code checks no bounds."""
    fits = image.shape[2:] == (3,) and not any(side % STRIDES[-1] for side in image.shape[:2])
    if not (fits and image.size and image.dtype == np.uint8):
        raise InputError(
            f"native takes RGB uint8 with sides that are multiples of {STRIDES[-1]}, "
            f"not {image.dtype} of shape {image.shape}"
        )


def open_native(
    graph: Graph, compute: Compute, vector_lanes: int | None = None
) -> "NativeRuntime | None":
    """None if the graph is not our own, or has layers that there are no kernels for."""
    lanes = vector_lanes or (16 if host_features().get("avx512f") else 8)
    # AVX-512 is as fast in floats.
    integers = compute.precision == "auto" and lanes == 8

    def compile_graph() -> bytes:
        from yolo_ghost.inference.native import compiler

        return compiler.compile_graph(graph.load()[0], lanes, integers)

    key = digest(graph.key, host_name(), f"{lanes} {integers}", source_digest("inference/native"))
    content = cached(f"{key}.native", compile_graph)
    return NativeRuntime(content, graph.path, compute.cores) if content else None


class NativeRuntime:
    name = "native"
    batch = 1

    def __init__(self, content: bytes, source: object, cores: int) -> None:
        code_start = content.index(b"\n") + 1
        self._program = abi.Program(*json.loads(content[:code_start]))
        self.spec = parse_spec(ModelSpec, self._program.spec, source)
        fields = [levels[0][1] // ANCHORS_PER_LEVEL for levels in self._program.outputs]
        if fields != [4, 1, len(self.spec.names)]:
            raise InputError(f"{source}: its outputs do not fit the classes that its spec names")
        code_end = code_start + self._program.code_bytes
        constants = np.frombuffer(content, np.float32, offset=code_end)
        self._constants = _aligned(len(constants))
        self._constants[:] = constants

        self._code = content[code_start:code_end]
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), host_machine())
        self._engine.add_object_file(binding.ObjectFileRef.from_data(self._code))
        self._engine.finalize_object()
        signature = ctypes.CFUNCTYPE(
            None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p
        )
        self._entry = signature(self._engine.get_function_address(abi.ENTRY))
        self._yield = ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value

        self.streams = cores
        self._threads = min(self.streams, MOST_THREADS_A_FRAME)
        # A pool for each process: a forked child inherits the pool, but not its threads.
        self._helpers = cache(lambda _: ThreadPoolExecutor(self._threads - 1))
        self._idle: list[_Workspace] = []

    def __call__(
        self, images: list[Pixels], side_by_side: bool = False, conf: float | None = None
    ) -> list[Candidates]:
        return [self._detect(image, 1 if side_by_side else self._threads) for image in images]

    def _detect(self, image: Pixels, threads: int) -> Candidates:
        _check_shape(image)
        height, width = image.shape[:2]
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = _Workspace(self._program, height * width, width)
        if height * width > workspace.area or width > workspace.width:
            area = max(height * width, workspace.area)
            workspace = _Workspace(self._program, area, max(width, workspace.width))
        candidates = self._run(np.ascontiguousarray(image), workspace, threads)
        self._idle.append(workspace)
        return candidates

    def _run(self, image: Pixels, workspace: _Workspace, threads: int) -> Candidates:
        height, width = image.shape[:2]
        outputs, addresses = [], []
        for levels in self._program.outputs:
            pitch, cells = levels[0][1], [height * width // stride**2 for stride, _ in levels]
            rows = np.empty((sum(cells) + abi.SLACK_CELLS, pitch), np.float32)
            starts = accumulate(cells[:-1], initial=0)
            addresses += [rows.ctypes.data + 4 * pitch * start for start in starts]
            outputs.append(rows[: sum(cells)].reshape(-1, pitch // ANCHORS_PER_LEVEL))
        pixels, constants = image.ctypes.data, self._constants.ctypes.data
        fixed = [height, width, pixels, constants, workspace.zeros, self._yield]
        table = np.array(fixed + addresses + workspace.middles, np.int64)
        counters = np.zeros(self._program.steps * abi.COUNTERS, np.int64)

        # `held` keeps the memory for a helper that outlives this call, as after Ctrl-C.
        def take_part(thread: int, held: object = (image, outputs, workspace)) -> None:
            self._entry(table.ctypes.data, thread, threads, counters.ctypes.data)

        for thread in range(1, threads):
            self._helpers(os.getpid()).submit(take_part, thread)
        take_part(0)
        return Candidates(outputs[0], outputs[1].ravel(), outputs[2])
