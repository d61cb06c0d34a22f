"""Opening a model file with the runtime that was asked for, or the fastest that can."""

import ctypes
import platform
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from yolo_ghost.errors import InputError, import_extra, suggest
from yolo_ghost.runtimes.base import Precision, Runtime
from yolo_ghost.runtimes.graph import open_graph
from yolo_ghost.storage import PathLike, bundled_model

RUNTIMES = ("native", "openvino", "onnxruntime", "ncnn", "torch")
_READERS = {".onnx": ("openvino", "onnxruntime"), ".xml": ("openvino",), ".param": ("ncnn",)}
_OPENERS = {"native": "open_native", "openvino": "OpenVinoRuntime", "onnxruntime": "OnnxRuntime"}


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


def _is_present(runtime: str) -> bool:
    if runtime != "native":
        return find_spec(runtime) is not None
    if sys.platform != "linux" or platform.machine() != "x86_64" or not find_spec("llvmlite"):
        return False
    return bool(import_module("yolo_ghost.native.target").host_features().get("avx2"))


def runtimes_for(path: Path) -> list[str]:
    """Those that this machine has for this kind of file, the fastest first."""
    return list(filter(_is_present, _READERS.get(path.suffix, RUNTIMES)))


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
    model: PathLike | None,
    runtime: str = "auto",
    device: str | None = None,
    precision: Precision = "auto",
) -> Runtime:
    if runtime not in ("auto", *RUNTIMES):
        raise InputError(f"runtime {runtime!r} is unknown; {suggest(runtime, ('auto', *RUNTIMES))}")
    path = model_file(model)
    readers = _READERS.get(path.suffix, RUNTIMES)
    accelerated = device not in (None, "auto", "cpu")
    if runtime not in ("auto", *readers):
        raise InputError(
            f"{path}: {runtime} cannot run this kind of file; use {' or '.join(readers)}"
        )
    prefers_torch = "torch" in readers and (accelerated or (device != "cpu" and _has_cuda()))
    if runtime == "torch" or (runtime == "auto" and prefers_torch):
        return import_extra("yolo_ghost.runtimes.torch").TorchRuntime.load(path, device, precision)
    if accelerated:
        raise InputError(
            f"for device {device!r}, give the .safetensors model to the torch runtime; "
            "the others run on the CPU"
        )
    if runtime == "ncnn" or readers == ("ncnn",):
        return _open_ncnn(path)
    # The bundled model ships converted, so that it runs without torch.
    graph = open_graph(
        path.with_suffix(".onnx") if path.resolve() == bundled_model().resolve() else path
    )
    for name in filter(_is_present, readers if runtime == "auto" else [runtime]):
        if name in _OPENERS:
            opener = getattr(import_module(f"yolo_ghost.runtimes.{name}"), _OPENERS[name])
            if opened := opener(graph, precision):
                return opened
    if runtime == "native":
        raise InputError(
            "native runs GhostNet with the lean or classic neck, on x86-64 Linux with AVX2; "
            "use --runtime openvino"
        )
    missing = "openvino" if runtime == "auto" else runtime
    raise InputError(f"{missing} is not installed; run: pip install {missing}")


def _open_ncnn(path: Path) -> Runtime:
    runtime = import_extra("yolo_ghost.runtimes.ncnn").NcnnRuntime
    if path.suffix == ".param":
        return runtime(path)
    network = import_extra("yolo_ghost.weights.file").load_network(path)
    with TemporaryDirectory() as folder:
        converted = Path(folder, "model.param")
        import_extra("yolo_ghost.conversion.to_ncnn").write_ncnn(network, converted)
        return runtime(converted)
