"""ONNX Runtime on the CPU, in float32."""

from functools import cached_property
from typing import Any

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.privacy import import_quietly
from yolo_ghost.core.spec import INPUT, METADATA_KEY, OUTPUTS, ModelSpec, parse_spec
from yolo_ghost.core.structures import Candidates
from yolo_ghost.inference.runtimes.base import graph_input, unbatched
from yolo_ghost.inference.runtimes.graph import Graph
from yolo_ghost.media.pixels import Pixels

onnxruntime = import_quietly("onnxruntime")
onnxruntime.disable_telemetry_events()


class OnnxRuntime:
    name = "onnxruntime"
    batch = 1

    def __init__(self, graph: Graph, cores: int) -> None:
        self.streams = cores
        self._graph = graph
        self._all_cores = self._session(self.streams)
        metadata = self._all_cores.get_modelmeta().custom_metadata_map
        self.spec = parse_spec(ModelSpec, metadata.get(METADATA_KEY), graph.path)

    @cached_property
    def _one_core(self) -> Any:
        return self._session(1)

    def _session(self, threads: int) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        # Threads that spin between calls would take the cores from decoding and drawing.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        content = self._graph.load()[0]
        try:
            return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        except Exception as error:  # Its errors share no base class.
            raise InputError(f"{self._graph.path}: ONNX Runtime cannot read it: {error}") from None

    def __call__(
        self, images: list[Pixels], side_by_side: bool = False, conf: float | None = None
    ) -> list[Candidates]:
        session = self._one_core if side_by_side else self._all_cores
        feeds = ({INPUT: graph_input(image, self.spec)} for image in images)
        return [unbatched(*session.run(OUTPUTS, feed))[0] for feed in feeds]
