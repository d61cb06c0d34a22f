"""Opening a model file with the runtime that was asked for, or the fastest that can."""

import platform
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

from yolo_ghost.cuda import cuda_works
from yolo_ghost.errors import InputError, MissingExtraError, import_extra, suggest
from yolo_ghost.runtimes.base import Precision, Runtime
from yolo_ghost.runtimes.graph import open_graph
from yolo_ghost.storage import PathLike, bundled_model

RUNTIMES = ("native", "openvino", "onnxruntime", "ncnn", "torch")
_READERS = {
    ".onnx": ("native", "openvino", "onnxruntime"),
    ".xml": ("openvino",),
    ".param": ("ncnn",),
}
_OPENERS = {"native": "open_native", "openvino": "OpenVinoRuntime", "onnxruntime": "OnnxRuntime"}


def _readers(path: Path) -> tuple[str, ...]:
    return _READERS.get(path.suffix, RUNTIMES)


def _models_in(folder: Path) -> list[Path]:
    """A run's best model is there in two forms, and the ONNX stands in where torch is missing."""
    best = folder / "best.safetensors"
    forms = [path for path in (best, best.with_suffix(".onnx")) if path.is_file()]
    others = [path for path in folder.iterdir() if path.suffix in _READERS and path not in forms]
    return others + (forms[:1] if _is_present("torch") else forms[-1:])


def model_file(model: PathLike | None) -> Path:
    """A run's or an export's folder stands for the one model in it."""
    path = Path(model) if model else bundled_model()
    if path.is_dir():
        inside = _models_in(path)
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
    return list(filter(_is_present, _readers(path)))


def open_runtime(
    model: PathLike | None,
    runtime: str = "auto",
    device: str | None = None,
    precision: Precision = "auto",
) -> Runtime:
    if runtime not in ("auto", *RUNTIMES):
        raise InputError(f"runtime {runtime!r} is unknown; {suggest(runtime, ('auto', *RUNTIMES))}")
    if precision not in get_args(Precision):
        raise InputError(f"precision {precision!r} is unknown; use auto or float32")
    path = model_file(model)
    readers = _readers(path)
    accelerated = device not in (None, "auto", "cpu")
    if runtime not in ("auto", *readers):
        raise InputError(
            f"{path}: {runtime} cannot run this kind of file; use {' or '.join(readers)}"
        )
    may_use_torch = runtime == "auto" and "torch" in readers and device != "cpu"
    if runtime == "torch" or (may_use_torch and (accelerated or cuda_works())):
        return import_extra("yolo_ghost.runtimes.torch").TorchRuntime.load(path, device, precision)
    if accelerated:
        raise InputError(
            f"for device {device!r}, give the .safetensors model to the torch runtime; "
            "the others run on the CPU"
        )
    if runtime == "ncnn" or readers == ("ncnn",):
        return _open_ncnn(path)
    return _open_converted(path, runtime, precision)


def _open_converted(path: Path, runtime: str, precision: Precision) -> Runtime:
    # The bundled model ships converted, so that it runs without torch.
    graph = open_graph(
        path.with_suffix(".onnx") if path.resolve() == bundled_model().resolve() else path
    )
    if runtime == "auto":
        # The last is tried even if it is missing, so that its import names the extra.
        *faster, last = (name for name in _readers(path) if name in _OPENERS)
        names = [*filter(_is_present, faster), last]
    else:
        names = [runtime] if runtime != "native" or _is_present(runtime) else []
    for name in names:
        opener = getattr(import_extra(f"yolo_ghost.runtimes.{name}"), _OPENERS[name])
        try:
            if opened := opener(graph, precision):
                return opened
        except MissingExtraError as error:
            raise InputError(f"{path}: {_without_torch(path)} Otherwise, {error}") from None
    raise InputError(
        f"{path}: native runs our own float models of GhostNet with the lean or classic neck, "
        "on x86-64 Linux with AVX2; use --runtime auto"
    )


def _without_torch(path: Path) -> str:
    export = path.with_suffix(".onnx")
    if export.is_file():
        return f"give {export} instead, which runs without torch."
    command = f"yolo-ghost export --model {path} --format onnx --out {export}"
    return f"to run it without torch, export it where torch is installed: `{command}`."


def _open_ncnn(path: Path) -> Runtime:
    runtime = import_extra("yolo_ghost.runtimes.ncnn").NcnnRuntime
    if path.suffix == ".param":
        return runtime(path)
    network = import_extra("yolo_ghost.weights.file").load_network(path)
    with TemporaryDirectory() as folder:
        converted = Path(folder, "model.param")
        import_extra("yolo_ghost.conversion.to_ncnn").write_ncnn(network, converted)
        return runtime(converted)
