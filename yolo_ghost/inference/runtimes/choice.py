"""Opening a model file with the runtime that was asked for, or the fastest that can."""

import platform
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

from yolo_ghost.core.cuda import cuda_works
from yolo_ghost.core.errors import InputError, MissingExtraError, importing_extra, suggest
from yolo_ghost.core.storage import BUNDLED_MODELS, PathLike, bundled_model
from yolo_ghost.inference.runtimes.base import Compute, Precision, Runtime
from yolo_ghost.inference.runtimes.graph import open_graph

SAFETENSORS = ".safetensors"
EXPORT_SUFFIXES = (".onnx", ".xml", ".param")


def _native(path: Path, compute: Compute) -> Runtime | None:
    if not _is_present("native"):
        return None
    from yolo_ghost.inference.runtimes.native import open_native

    return open_native(open_graph(path), compute)


def _openvino(path: Path, compute: Compute) -> Runtime:
    from yolo_ghost.inference.runtimes.openvino import OpenVinoRuntime

    return OpenVinoRuntime(open_graph(path), compute)


def _onnxruntime(path: Path, compute: Compute) -> Runtime:
    from yolo_ghost.inference.runtimes.onnxruntime import OnnxRuntime

    return OnnxRuntime(open_graph(path), compute.cores)


def _ncnn(path: Path, compute: Compute) -> Runtime:
    from yolo_ghost.inference.runtimes.ncnn import NcnnRuntime

    if path.suffix == ".param":
        return NcnnRuntime(path, compute.cores)
    from yolo_ghost.models.graph.to_ncnn import write_ncnn
    from yolo_ghost.models.weights.file import load_network

    with TemporaryDirectory() as folder:
        write_ncnn(load_network(path), converted := Path(folder, "model.param"))
        return NcnnRuntime(converted, compute.cores)


def _torch(path: Path, compute: Compute) -> Runtime:
    from yolo_ghost.inference.runtimes.torch import TorchRuntime

    return TorchRuntime.load(path, compute)


# The fastest on a CPU first: how each opens a model, and the files that it reads.
RUNTIMES = {
    "native": (_native, (SAFETENSORS, ".onnx")),
    "openvino": (_openvino, (SAFETENSORS, ".onnx", ".xml")),
    "onnxruntime": (_onnxruntime, (SAFETENSORS, ".onnx")),
    "ncnn": (_ncnn, (SAFETENSORS, ".param")),
    "torch": (_torch, (SAFETENSORS,)),
}


def _readers(path: Path) -> list[str]:
    suffix = path.suffix if path.suffix in EXPORT_SUFFIXES else SAFETENSORS
    return [name for name, (_, suffixes) in RUNTIMES.items() if suffix in suffixes]


def _models_in(folder: Path) -> list[Path]:
    """A run's best model is there in two forms, and the ONNX stands in where torch is missing."""
    best = folder / "best.safetensors"
    forms = [path for path in (best, best.with_suffix(".onnx")) if path.is_file()]
    exports = [path for path in folder.iterdir() if path.suffix in EXPORT_SUFFIXES]
    others = [path for path in exports if path not in forms]
    return others + (forms[:1] if _is_present("torch") else forms[-1:])


def model_file(model: PathLike | None) -> Path:
    """A run's or an export's folder stands for the one model in it."""
    path = Path(model) if model else bundled_model()
    # A folder named `coco` is more often the data set than a model.
    if model in BUNDLED_MODELS and not (path.is_file() or (path.is_dir() and _models_in(path))):
        return bundled_model(str(model))
    if path.is_dir():
        inside = _models_in(path)
        if len(inside) != 1:
            raise InputError(f"{path}: a folder that holds {len(inside)} models; name the file")
        return inside[0]
    if not path.is_file():
        raise InputError(f"{path}: no such model file; the bundled ones are coco and voc")
    if path.suffix in (".pth", ".pt"):
        raise InputError(f"{path}: a pickled checkpoint; convert it with `yolo-ghost import` first")
    return path


def _is_present(runtime: str) -> bool:
    if runtime != "native":
        return find_spec(runtime) is not None
    if sys.platform != "linux" or platform.machine() != "x86_64" or not find_spec("llvmlite"):
        return False
    from yolo_ghost.inference.native.target import host_features

    return bool(host_features().get("avx2"))


def runtimes_for(path: Path) -> list[str]:
    """Those that this machine has for this kind of file, the fastest first."""
    return list(filter(_is_present, _readers(path)))


def open_runtime(
    model: PathLike | None,
    runtime: str = "auto",
    device: str | None = None,
    precision: Precision = "auto",
    threads: int | None = None,
) -> Runtime:
    if runtime not in ("auto", *RUNTIMES):
        raise InputError(f"runtime {runtime!r} is unknown; {suggest(runtime, ('auto', *RUNTIMES))}")
    if precision not in get_args(Precision):
        raise InputError(f"precision {precision!r} is unknown; use auto or float32")
    if threads is not None and not (isinstance(threads, int) and threads >= 1):
        raise InputError(f"threads must be a whole number of at least 1, not {threads!r}")
    path = model_file(model)
    readers = _readers(path)
    accelerated = device not in (None, "auto", "cpu")
    if runtime not in ("auto", *readers):
        raise InputError(
            f"{path}: {runtime} cannot run this kind of file; use {' or '.join(readers)}"
        )
    may_use_torch = runtime == "auto" and "torch" in readers and device != "cpu"
    if may_use_torch and (accelerated or cuda_works()):
        runtime = "torch"
    if accelerated and runtime != "torch":
        raise InputError(
            f"for device {device!r}, give the .safetensors model to the torch runtime; "
            "the others run on the CPU"
        )
    # Where no reader is installed, importing one names the extra that has it.
    for name in (runtimes_for(path) or readers) if runtime == "auto" else [runtime]:
        try:
            with importing_extra():
                if opened := RUNTIMES[name][0](path, Compute(device, precision, threads)):
                    return opened
        except MissingExtraError as error:
            if name in _readers(path.with_suffix(".onnx")) and _is_present(name):
                raise InputError(f"{path}: {_without_torch(path)} Otherwise, {error}") from None
            raise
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
