"""Finding copies, near-copies and neighbouring video frames among images."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import cv2
import dhash
import numpy as np

from yolo_ghost.core.boxes import Floats
from yolo_ghost.core.concurrency import ordered_map, usable_cores
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.progress import counted
from yolo_ghost.media.images import read_image
from yolo_ghost.media.pixels import Pixels

Pair = tuple[int, int]

THUMBNAIL = 36
HASH_GRID, HASH_BYTES = 9, 16
# Hashes this close make two images candidates. Their thumbnails' correlations then decide, since
# photos of steel or of the sky share their lighting, and so their hash, but not their detail.
MOST_DIFFERING_BITS = 20
COPY_CORRELATION, COPY_DETAIL_CORRELATION = 0.95, 0.7
FRAME_DETAIL_CORRELATION = 0.75
# How far, in thumbnail pixels, the camera may move between frames.
FRAME_SHIFT = 4
# In grey levels. An image with less contrast is blank.
LEAST_CONTRAST = 2
SORTINGS, WINDOW, MOST_CANDIDATES = 32, 4, 4
_FRAME_NAME = re.compile(r"(frame|[_.](mp4|mov|avi|mkv|webm))[-_. ]?#", re.IGNORECASE)


class Fingerprint(NamedTuple):
    hash: bytes
    thumbnail: Pixels


def original_name(path: str) -> str:
    """Roboflow's augmented copies of a photo share what comes before `.rf.`."""
    return os.path.basename(path).partition(".rf.")[0]


def natural_key(path: str) -> str:
    """Sorts frame 9 before frame 10."""
    name = os.path.join(os.path.dirname(path), original_name(path))
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)


def _fingerprint(path: str) -> Fingerprint | None:
    try:
        pixels = read_image(path, (2 * THUMBNAIL, 2 * THUMBNAIL)).pixels
    except InputError:
        return None
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    thumbnail = cv2.resize(grey, (THUMBNAIL, THUMBNAIL), interpolation=cv2.INTER_AREA)
    grid = cv2.resize(thumbnail, (HASH_GRID, HASH_GRID), interpolation=cv2.INTER_AREA)
    bits = dhash.dhash_int(grid.ravel().tolist(), HASH_GRID - 1)
    return Fingerprint(bits.to_bytes(HASH_BYTES), np.asarray(thumbnail, np.uint8))


def _is_blank(thumbnail: Pixels) -> bool:
    return int(np.ptp(thumbnail)) < LEAST_CONTRAST


def _detail(thumbnail: Pixels) -> Floats:
    grey = thumbnail.astype(np.float32)
    return grey - cv2.blur(grey, (7, 7))


def _correlation(image: Floats | Pixels, part: Floats | Pixels) -> float:
    """The highest, over the places of the part in the image."""
    if not np.ptp(part):  # OpenCV gives 1 for a part without contrast.
        return 0
    return float(cv2.matchTemplate(image, part, cv2.TM_CCOEFF_NORMED).max())


def _are_copies(first: Pixels, second: Pixels) -> bool:
    if _correlation(first, second) < COPY_CORRELATION:
        return False
    return _correlation(_detail(first), _detail(second)) >= COPY_DETAIL_CORRELATION


def _are_frames(first: Pixels, second: Pixels) -> bool:
    middle = _detail(second)[FRAME_SHIFT:-FRAME_SHIFT, FRAME_SHIFT:-FRAME_SHIFT]
    return _correlation(_detail(first), middle) >= FRAME_DETAIL_CORRELATION


def _close_hashes(hashes: Sequence[bytes]) -> set[Pair]:
    """Each hash with a few of its nearest, without comparing all pairs.

    The hashes are sorted by many random choices of their bits. Close ones meet in some sorting.
    """
    packed = np.frombuffer(b"".join(hashes), np.uint8).reshape(-1, HASH_BYTES)
    bits, words = np.unpackbits(packed, axis=1), packed.view(np.uint64)
    nearest = np.zeros((len(hashes), MOST_CANDIDATES), int)
    distances = np.full(nearest.shape, MOST_DIFFERING_BITS + 1)

    def offer(rows: np.ndarray, others: np.ndarray, apart: np.ndarray) -> None:
        slots = distances[rows].argmax(1)
        better = (apart < distances[rows, slots]) & (nearest[rows] != others[:, None] + 1).all(1)
        places = rows[better], slots[better]
        nearest[places], distances[places] = others[better] + 1, apart[better]

    random = np.random.default_rng(0)
    for _ in range(SORTINGS):
        chosen = bits.take(random.permutation(bits.shape[1])[:64], axis=1)
        order = np.argsort(np.packbits(chosen).view(">u8"), kind="stable")
        for step in range(1, WINDOW + 1):
            first, second = order[:-step], order[step:]
            apart = np.bitwise_count(words[first] ^ words[second]).sum(1)
            close = apart <= MOST_DIFFERING_BITS
            offer(first[close], second[close], apart[close])
            offer(second[close], first[close], apart[close])
    # `nearest` counts from 1, and 0 is an empty slot.
    rows, slots = nearest.nonzero()
    pairs = np.sort(np.stack([rows, nearest[rows, slots] - 1], 1))
    return {(first, second) for first, second in pairs.tolist()}


def connected(count: int, pairs: Iterable[Pair]) -> list[int]:
    """For each item, the first item that the pairs link it with."""
    parents = list(range(count))

    def root(item: int) -> int:
        while parents[item] != item:
            parents[item] = parents[parents[item]]
            item = parents[item]
        return item

    for pair in pairs:
        low, high = sorted(map(root, pair))
        parents[high] = low
    return [root(item) for item in range(count)]


def equal_pairs(keys: Iterable[object]) -> Iterator[Pair]:
    """Links the places of equal keys. None equals nothing."""
    firsts: dict[object, int] = {}
    for place, key in enumerate(keys):
        if key is not None and firsts.setdefault(key, place) != place:
            yield firsts[key], place


class ImageIndex:
    """Reads each image once, small. Pairs are places in `paths`; unreadable images are in none."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = paths
        read = ordered_map(_fingerprint, paths, min(usable_cores(), 8))
        self._pictures: dict[int, Fingerprint] = {}
        self._blanks: dict[int, Fingerprint] = {}
        for place, found in enumerate(counted(read, "comparing", len(paths))):
            if found:
                (self._blanks if _is_blank(found.thumbnail) else self._pictures)[place] = found

    def exact_copies(self) -> Iterator[Pair]:
        """A blank image shows nothing of its origin, so its copy has its name too."""

        def key(place: int) -> object:
            if place in self._blanks:
                return self._blanks[place].thumbnail.tobytes(), original_name(self.paths[place])
            return self._pictures[place].thumbnail.tobytes() if place in self._pictures else None

        return equal_pairs(map(key, range(len(self.paths))))

    def copies(self) -> Iterator[Pair]:
        """Exact ones, and those that were resized, recompressed, brightened or slightly cropped."""
        yield from self.exact_copies()
        places, pictures = list(self._pictures), list(self._pictures.values())
        for first, second in _close_hashes([picture.hash for picture in pictures]):
            if _are_copies(pictures[first].thumbnail, pictures[second].thumbnail):
                yield places[first], places[second]

    def neighbouring_frames(self) -> Iterator[Pair]:
        """Images that follow each other by the last number in their names, and look alike.

        Where most of a sequence does, or its names say `frame`, all of it is one video.
        """
        sequences = defaultdict(list)
        for place in sorted(range(len(self.paths)), key=lambda at: natural_key(self.paths[at])):
            stem = os.path.splitext(original_name(self.paths[place]))[0]
            pattern = re.sub(r"\d+(?=\D*$)", "#", stem)
            sequences[os.path.dirname(self.paths[place]), pattern].append(place)
        for (_, pattern), places in sequences.items():
            pairs = list(pairwise(places))
            alike = pairs if _FRAME_NAME.search(pattern) else list(filter(self._follow, pairs))
            yield from pairs if 2 * len(alike) > len(pairs) else alike

    def _follow(self, pair: Pair) -> bool:
        first, second = map(self._pictures.get, pair)
        return bool(first and second and _are_frames(first.thumbnail, second.thumbnail))
