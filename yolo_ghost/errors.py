"""The failures that a user can mend. The command line shows them as one message."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType

from yolo_ghost.concurrency import limit_spinning


class InputError(Exception):
    """A wrong call or unusable input. The message names the file and the cause."""


TRAIN_MODULES = frozenset(
    {
        "torch",
        "torchvision",
        "numba",
        "nncf",
        "timm",
        "ncnn",
        "huggingface_hub",
        "psutil",
        "safetensors",
    }
)


def import_extra(name: str) -> ModuleType:
    """Import a module that stands on libraries outside the base install."""
    limit_spinning()
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        missing = (error.name or "").partition(".")[0]
        if missing in TRAIN_MODULES:
            raise InputError(
                f"this needs {missing}, which the 'train' extra installs; "
                'in the yolo-ghost folder, run: pip install ".[train]"'
            ) from None
        raise


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest choice, or all of them."""
    known = list(choices)
    nearest = difflib.get_close_matches(word, known, n=1)
    if nearest:
        return f"did you mean {nearest[0]!r}?"
    return "choose from " + ", ".join(known[:30]) + (", ..." if len(known) > 30 else "")
