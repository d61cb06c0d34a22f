"""A model as ONNX, whichever file it came from. A safetensors file is converted once."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from yolo_ghost.core import limits
from yolo_ghost.core.cache import cached, digest, source_digest
from yolo_ghost.core.errors import InputError, importing_extra
from yolo_ghost.core.storage import is_bundled, write_whole
from yolo_ghost.core.text import read_bytes


class Graph(NamedTuple):
    path: Path
    # Names the content, for the cache.
    key: str
    # ONNX, or the XML and weights of OpenVINO's own format.
    load: Callable[[], tuple[bytes, ...]]


def open_graph(path: Path) -> Graph:
    if is_bundled(path):
        # It ships converted, so that it runs without torch.
        path = path.with_suffix(".onnx")
    files = [path, path.with_suffix(".bin")] if path.suffix == ".xml" else [path]
    content = tuple(read_bytes(file, limits.MODEL_BYTES) for file in files)
    if path.suffix in (".onnx", ".xml"):
        return Graph(path, digest(*content), lambda: content)
    key = digest(*content, source_digest("models", "models/graph"))
    return Graph(path, key, lambda: (cached(f"{key}.onnx", lambda: _convert(content[0], path)),))


def _convert(content: bytes, source: Path) -> bytes:
    """From the bytes that the key was made of: a running training may have replaced the file."""
    with importing_extra():
        from yolo_ghost.models.graph.to_onnx import to_onnx
        from yolo_ghost.models.weights.file import load_network
    with TemporaryDirectory() as folder:
        copy = Path(folder, source.name)
        write_whole(copy, content)
        try:
            network = load_network(copy)
        except InputError as error:
            raise InputError(str(error).replace(str(copy), str(source))) from None
    return to_onnx(network)
