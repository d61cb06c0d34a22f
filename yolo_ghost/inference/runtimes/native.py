"""The network as machine code made for this CPU: the fastest runtime on x86-64 Linux."""

from yolo_ghost.core.cache import cached, digest, source_digest
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.spec import ModelSpec, parse_spec
from yolo_ghost.core.structures import Candidates
from yolo_ghost.inference.native.executable import Executable
from yolo_ghost.inference.native.target import Target, host_features, host_name
from yolo_ghost.inference.runtimes.base import Compute
from yolo_ghost.inference.runtimes.graph import Graph
from yolo_ghost.media.pixels import Pixels


def open_native(
    graph: Graph, compute: Compute, target: Target | None = None
) -> NativeRuntime | None:
    """None if the graph is not our own, or has layers that there are no kernels for."""
    options = target or Target.of(host_features()), compute.precision == "auto"

    def compile_graph() -> bytes:
        from yolo_ghost.inference.native import compiler

        return compiler.compile_graph(graph.load()[0], *options)

    key = digest(graph.key, host_name(), str(options), source_digest("inference/native"))
    content = cached(f"{key}.native", compile_graph)
    return NativeRuntime(Executable(content), graph.path, compute.cores) if content else None


class NativeRuntime:
    name = "native"
    batch = 1

    def __init__(self, executable: Executable, source: object, cores: int) -> None:
        self.executable, self.streams = executable, cores
        self.spec = parse_spec(ModelSpec, executable.program.spec, source)
        if executable.program.fields != [4, 1, len(self.spec.names)]:
            raise InputError(f"{source}: its outputs do not fit the classes that its spec names")

    def __call__(
        self, images: list[Pixels], side_by_side: bool = False, conf: float | None = None
    ) -> list[Candidates]:
        threads = 1 if side_by_side else self.streams
        return [self.executable(image, threads, conf) for image in images]
