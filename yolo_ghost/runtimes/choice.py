"""Opening a model file with the runtime that was asked for, or the fastest that can."""

import ctypes
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from yolo_ghost.errors import InputError, import_extra, suggest
from yolo_ghost.runtimes.base import Runtime
from yolo_ghost.runtimes.graph import open_graph
from yolo_ghost.storage import PathLike, bundled_model

RUNTIMES = ("openvino", "onnxruntime", "ncnn", "torch")
_READERS = {".onnx": ("openvino", "onnxruntime"), ".xml": ("openvino",), ".param": ("ncnn",)}


def model_file(model: PathLike | None) -> Path:
    """An export's folder stands for the one model in it."""
    path = Path(model) if model else bundled_model()
    if path.is_dir():
        inside = [
            file
            for file in path.iterdir()
            if file.suffix in _READERS or file.name == "best.safetensors"
        ]
        if len(inside) != 1:
            raise InputError(f"{path}: a folder that holds {len(inside)} models; name the file")
        return inside[0]
    if not path.is_file():
        raise InputError(f"{path}: no such model file")
    if path.suffix in (".pth", ".pt"):
        raise InputError(f"{path}: a pickled checkpoint; convert it with `yolo-ghost import` first")
    return path


def runtimes_for(path: Path) -> list[str]:
    """Those that are installed and can run the file, the fastest first."""
    return [name for name in _READERS.get(path.suffix, RUNTIMES) if find_spec(name)]


def _has_cuda() -> bool:
    """Importing torch takes seconds, so it is asked only where NVIDIA's driver answers."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return (
        driver.cuInit(0) == 0
        and find_spec("torch") is not None
        and import_module("torch").cuda.is_available()
    )


def open_runtime(
    model: PathLike | None, runtime: str = "auto", device: str | None = None
) -> Runtime:
    if runtime not in ("auto", *RUNTIMES):
        raise InputError(f"runtime {runtime!r} is unknown; {suggest(runtime, ('auto', *RUNTIMES))}")
    path = model_file(model)
    readers = _READERS.get(path.suffix, RUNTIMES)
    accelerated = device not in (None, "auto", "cpu")
    if runtime == "auto":
        wants_torch = "torch" in readers and (accelerated or (device != "cpu" and _has_cuda()))
        runtime = "torch" if wants_torch else (runtimes_for(path) or readers)[0]
    if runtime not in readers:
        raise InputError(
            f"{path}: {runtime} cannot run this kind of file; use {' or '.join(readers)}"
        )
    if runtime == "torch":
        return import_extra("yolo_ghost.runtimes.torch").TorchRuntime.load(path, device)
    if accelerated:
        raise InputError(
            f"{runtime} runs on the CPU here; for device {device!r}, give the .safetensors model to the torch runtime"
        )
    if runtime == "ncnn":
        return _open_ncnn(path)
    if find_spec(runtime) is None:
        raise InputError(f"{runtime} is not installed; run: pip install {runtime}")
    # The bundled model ships converted, so that it runs without torch.
    graph = open_graph(path.with_suffix(".onnx") if path == bundled_model() else path)
    module = import_module(f"yolo_ghost.runtimes.{runtime}")
    return (module.OpenVinoRuntime if runtime == "openvino" else module.OnnxRuntime)(graph)


def _open_ncnn(path: Path) -> Runtime:
    runtime = import_extra("yolo_ghost.runtimes.ncnn").NcnnRuntime
    if path.suffix == ".param":
        return runtime(path)
    network = import_extra("yolo_ghost.weights.file").load_network(path)
    with TemporaryDirectory() as folder:
        converted = Path(folder, "model.param")
        import_extra("yolo_ghost.conversion.to_ncnn").write_ncnn(network, converted)
        return runtime(converted)
