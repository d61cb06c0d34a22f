"""The splits that the names of folders and files stand for."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from yolo_ghost.core.errors import InputError
from yolo_ghost.data.file_kinds import folder_of, is_within, stem
from yolo_ghost.data.inventory import ancestors
from yolo_ghost.data.samples import VAGUE_WORDS, is_only_split, name_words, split_named


class Placed(NamedTuple):
    split: str
    origin: str


def unclear_split(paths: Iterable[str], readings: str) -> InputError:
    first, *others = sorted(paths)
    named = ", ".join([first, *map(os.path.basename, others[:20])])
    return InputError(
        f"{named}: could be {readings}; name the splits under `train`, `val` and `test` "
        "in a YAML file, and give that as --data"
    )


def _name(path: str) -> str:
    return os.path.basename(path)


def _is_vague(path: str) -> bool:
    return "".join(name_words(os.path.splitext(_name(path))[0])) in VAGUE_WORDS


def refuse_vague(splits: dict[str, str | None]) -> None:
    """`eval` is val where nothing else is. Beside `val`, it may as well be test."""
    vague = {splits[path] for path in splits if _is_vague(path)}
    claims = [path for path, split in splits.items() if split in vague]
    if len(claims) > len(vague):
        raise unclear_split((p for p, s in splits.items() if s in ("val", "test")), "val or test")


def unwrapped(top: str, folders: Collection[str], files: Iterable[str]) -> str:
    """The name of a folder that holds all the splits is no split, even if it is `test`."""
    common = os.path.commonpath(list(folders)) if folders else top
    if not is_within(common, top):
        return top
    below = {name for folder in folders for name in folder[len(common) :].split(os.sep)}
    return common if any(map(is_only_split, below.union(map(stem, files)))) else top


class SplitFolders:
    """Siblings such as `train` and `test` are splits. A lone `train` may be a class."""

    def __init__(self, top: str, folders: Iterable[str]) -> None:
        self._top = top
        self._children: dict[str, dict[str, str | None]] = defaultdict(dict)
        for folder in folders:
            for step in ancestors(folder, top)[:-1]:
                self._children[folder_of(step)][step] = split_named(_name(step))
        self._splits = {top: set(inner.values()) - {None} for top, inner in self._children.items()}
        for siblings in self._children.values():
            refuse_vague(siblings)

    def _named_steps(self, folder: str) -> list[Placed]:
        steps = reversed(ancestors(folder, self._top)[:-1])
        return [Placed(split, step) for step in steps if (split := split_named(_name(step)))]

    def _siblings(self, folder: str) -> dict[str, str | None]:
        return self._children[folder_of(folder)]

    def place(self, folder: str) -> Placed | None:
        steps = self._named_steps(folder)
        plain = [step for step in steps if is_only_split(_name(step.origin))]
        among_splits = [s for s in steps if len(self._splits.get(folder_of(s.origin), ())) > 1]
        if among_splits:
            candidates = [among_splits[0], *(step for step in among_splits if step in plain)]
        else:
            wrappers = [step for step in steps if len(self._siblings(step.origin)) == 1]
            candidates = [s for s in plain if not (s in wrappers and _is_vague(s.origin))]
            doubtful = [s for s in steps if s.split != "train" and s not in wrappers]
            if doubtful and not candidates:
                raise unclear_split([doubtful[0].origin], f"{doubtful[0].split} or part of train")
        # `train` is also a class, and also the folder that others are cut from.
        return min(candidates, key=lambda step: step.split == "train", default=None)

    def refuse_unplaced(self, folders: Collection[str]) -> None:
        """A labelled folder beside `train` was kept out of it for a reason that we cannot see."""
        siblings = (item for inner in self._children.values() for item in inner.items())
        trains = (path for path, split in siblings if split == "train")
        with_train = {folder_of(path) for path in trains if is_only_split(_name(path))}
        steps = {step for folder in folders for step in ancestors(folder, self._top)[:-1]}
        if beside := [step for step in steps if folder_of(step) in with_train]:
            raise unclear_split(beside, "part of train or, lying beside it, another split")
