"""OpenVINO on the CPU."""

import io
import threading
from contextlib import nullcontext, suppress
from functools import cached_property
from typing import Any

from yolo_ghost.core.cache import cached, digest, read_entry, write_entry
from yolo_ghost.core.concurrency import core_quota
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.privacy import import_quietly
from yolo_ghost.core.spec import METADATA_KEY, ModelSpec, parse_spec
from yolo_ghost.core.structures import Candidates
from yolo_ghost.inference.runtimes.base import Compute, graph_input, unbatched
from yolo_ghost.inference.runtimes.graph import Graph
from yolo_ghost.media.pixels import Pixels

openvino = import_quietly("openvino")
_first_run, _has_run = threading.Lock(), threading.Event()


class OpenVinoRuntime:
    name = "openvino"
    batch = 1

    def __init__(self, graph: Graph, compute: Compute) -> None:
        self.streams = compute.cores
        self._is_limited = bool(compute.threads or core_quota())
        self._graph = graph
        self._core = openvino.Core()
        preferred = self._core.get_property("CPU", "INFERENCE_PRECISION_HINT")
        # Not fp16, which it prefers on Arm and would use for the boxes' coordinates too.
        reduced = compute.precision == "auto" and preferred == openvino.Type.bf16
        self.element_type = "bf16" if reduced else "f32"
        self._key = digest(
            self.element_type,
            graph.key,
            openvino.__version__,
            self._core.get_property("CPU", "FULL_DEVICE_NAME"),
            *self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"),
            f"{self.streams} {self._is_limited}",
        )
        self._compiled: dict[tuple[Any, ...], Any] = {}
        self._idle: dict[tuple[Any, ...], list[Any]] = {}
        self._lock = threading.Lock()
        spec = cached(f"{graph.key}.spec", self._read_spec).decode()
        self.spec = parse_spec(ModelSpec, spec, graph.path)

    @cached_property
    def _model(self) -> Any:
        content = self._graph.load()
        if self._graph.path.suffix == ".onnx" and b"DequantizeLinear" in content[0]:
            from yolo_ghost.inference.runtimes.unsigned import with_unsigned_activations

            content = (with_unsigned_activations(content[0]),)
        try:
            return self._core.read_model(*content)
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1]
            raise InputError(f"{self._graph.path}: OpenVINO cannot read it: {cause}") from None

    def _read_spec(self) -> bytes:
        place = ["framework", METADATA_KEY]
        if not self._model.has_rt_info(place):
            return b""
        return self._model.get_rt_info(place).astype(str).encode()

    def _compile(self, height: int, width: int, side_by_side: bool) -> Any:
        settings = {"PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
        if side_by_side:
            settings |= {"PERFORMANCE_HINT": "THROUGHPUT", "NUM_STREAMS": self.streams}
        settings["INFERENCE_PRECISION_HINT"] = self.element_type
        if self._is_limited:
            settings["INFERENCE_NUM_THREADS"] = self.streams
        key = f"{self._key}-{height}-{width}-{side_by_side}.blob"
        if blob := read_entry(key):
            # It refuses a blob from a CPU that has the same name and other features.
            with suppress(RuntimeError):
                return self._core.import_model(io.BytesIO(blob), "CPU", settings)
        model = self._model.clone()
        if not self.spec.static:
            model.reshape([1, height, width, 3])
        compiled = self._core.compile_model(model, "CPU", settings)
        write_entry(key, compiled.export_model().getvalue())
        return compiled

    def __call__(
        self, images: list[Pixels], side_by_side: bool = False, conf: float | None = None
    ) -> list[Candidates]:
        kind = *images[0].shape[:2], side_by_side
        with self._lock:
            if kind not in self._compiled:
                self._compiled[kind], self._idle[kind] = self._compile(*kind), []
            idle = self._idle[kind]
            request = idle.pop() if idle else self._compiled[kind].create_infer_request()
        # Two threads that both make OpenVINO's first call can deadlock in its set-up of NumPy.
        with nullcontext() if _has_run.is_set() else _first_run:
            batches = ([graph_input(image, self.spec)] for image in images)
            outputs = [request.infer(batch, share_inputs=True).to_tuple() for batch in batches]
            _has_run.set()
        idle.append(request)
        return [unbatched(*output)[0] for output in outputs]
