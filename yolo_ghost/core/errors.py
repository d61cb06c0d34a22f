"""The failures that a user can fix. The command line shows them as one message."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from yolo_ghost.core.concurrency import limit_spinning, limit_threads


class InputError(Exception):
    """A wrong call or unusable input. The message names the file and the cause."""


class MissingExtraError(InputError):
    """A library outside the base install is needed."""


# For each library outside the base install, the smallest extra that has it.
EXTRAS = {
    "filelock": "train",
    "huggingface_hub": "train",
    "ncnn": "train",
    "nncf": "train",
    "numba": "train",
    "openvino": "openvino",
    "psutil": "train",
    "safetensors": "train",
    "timm": "train",
    "torch": "train",
    "torchvision": "train",
}


@contextmanager
def importing_extra() -> Iterator[None]:
    """Put around an import that needs libraries outside the base install."""
    limit_spinning()
    limit_threads()
    try:
        yield
    except ModuleNotFoundError as error:
        missing = (error.name or "").partition(".")[0]
        if missing in EXTRAS:
            raise MissingExtraError(
                f"this needs {missing}, which the {EXTRAS[missing]!r} extra installs; "
                f'in the yolo-ghost folder, run: pip install ".[{EXTRAS[missing]}]"'
            ) from None
        raise


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest choice, or all of them."""
    known = list(choices)
    nearest = difflib.get_close_matches(word, known, n=1)
    if nearest:
        return f"did you mean {nearest[0]!r}?"
    return "choose from " + ", ".join(known[:30]) + (", ..." if len(known) > 30 else "")
