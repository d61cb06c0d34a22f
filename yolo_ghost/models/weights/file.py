"""Our model file: safetensors, with the spec in its metadata.

`last.safetensors` also holds what training needs to resume, under the prefix `training.`.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from yolo_ghost.core import limits
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.spec import METADATA_KEY, BackboneSpec, ModelSpec, parse_spec
from yolo_ghost.core.storage import write_whole
from yolo_ghost.models.network import Network

State = dict[str, Tensor]
TRAINING = "training"
COUNTER = "num_batches_tracked"


def prefixed(prefix: str, state: Mapping[str, Tensor]) -> State:
    return {f"{prefix}.{key}": value for key, value in state.items()}


def under(prefix: str, state: Mapping[str, Tensor]) -> State:
    """The entries whose keys start with `prefix.`, with that removed."""
    start = f"{prefix}."
    return {key.removeprefix(start): value for key, value in state.items() if key.startswith(start)}


def write_weights(
    path: Path, spec: BackboneSpec, state: Mapping[str, Tensor], progress: str | None = None
) -> None:
    write_whole(path, weights_bytes(path, spec, state, progress))


def weights_bytes(
    path: Path, spec: BackboneSpec, state: Mapping[str, Tensor], progress: str | None = None
) -> bytes:
    tensors = {
        key: value.detach().cpu().contiguous()
        for key, value in state.items()
        if not key.endswith(COUNTER)
    }
    for key, value in tensors.items():
        if not value.isfinite().all():
            raise InputError(
                f"{path}: not written, because {key} is not finite; the earlier files are intact. "
                "If this was training, lower learning_rate"
            )
    metadata = {METADATA_KEY: spec.model_dump_json()} | ({TRAINING: progress} if progress else {})
    return save(tensors, metadata)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    if not path.is_file():
        raise InputError(f"{path}: no such model file")
    try:
        with safe_open(path, "pt") as file:
            yield file
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path}: not a safetensors file that can be read: {error}") from None


def read_metadata(path: Path) -> dict[str, str]:
    with _opened(path) as file:
        return file.metadata() or {}


def read_state(path: Path, training: bool = False) -> State:
    with _opened(path) as file:
        keys = [key for key in file.keys() if training or not key.startswith(f"{TRAINING}.")]  # noqa: SIM118
        # Copies, since Windows cannot replace a file that is still mapped.
        return {key: file.get_tensor(key).clone() for key in keys}


def read_spec(path: Path) -> BackboneSpec:
    """A `ModelSpec`, unless the file holds a backbone alone."""
    with _opened(path) as file:
        whole = any(key.startswith("heads.") for key in file.keys())  # noqa: SIM118
    kind = ModelSpec if whole else BackboneSpec
    return parse_spec(kind, read_metadata(path).get(METADATA_KEY), path)


def check_fit(module: nn.Module, state: Mapping[str, Tensor], source: object) -> None:
    wanted = {key: value for key, value in module.state_dict().items() if not key.endswith(COUNTER)}
    given = {key for key in state if not key.endswith(COUNTER)}
    faults = [f"{key} is missing" for key in wanted if key not in given]
    faults += [f"{key} is left over" for key in sorted(given - wanted.keys())]
    faults += [
        f"{key} is {list(state[key].shape)}, not {list(value.shape)}"
        for key, value in wanted.items()
        if key in given and state[key].shape != value.shape
    ]
    if faults:
        others = f", and {len(faults) - 1} more" if len(faults) > 1 else ""
        raise InputError(f"{source}: the weights do not fit the network: {faults[0]}{others}")


def load_state(module: nn.Module, state: Mapping[str, Tensor], source: object) -> None:
    check_fit(module, state, source)
    module.load_state_dict(state, strict=False)


def build_network(spec: ModelSpec, source: object) -> Network:
    with torch.device("meta"):
        parameters = sum(parameter.numel() for parameter in Network(spec).parameters())
    if parameters > limits.PARAMETERS:
        raise InputError(
            f"{source}: asks for {parameters:,} parameters; the limit is {limits.PARAMETERS:,}"
        )
    return Network(spec)


def load_network(path: Path) -> Network:
    spec = read_spec(path)
    if not isinstance(spec, ModelSpec):
        raise InputError(f"{path}: holds a backbone alone; give it to `train --init`")
    network = build_network(spec, path)
    load_state(network, read_state(path), path)
    return network.eval()
