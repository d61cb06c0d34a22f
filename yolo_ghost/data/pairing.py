"""Finding the label file of each image, in formats that have one for each."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from yolo_ghost.data.samples import Reading, Sample
from yolo_ghost.data.voc import read_voc
from yolo_ghost.data.yolo import read_yolo
from yolo_ghost.media.images import IMAGE_SUFFIXES, walk

IMAGE_FOLDERS = frozenset({"images", "image", "imgs", "img", "jpegimages"})
LABEL_FOLDERS = frozenset({"labels", "label", "annotations", "annotation", "xmls", "xml"})
_CONTAINERS = IMAGE_FOLDERS | LABEL_FOLDERS
_NOT_LABELS = ("classes.", "readme", "license", "notes.")


def is_label_name(name: str) -> bool:
    lower = name.lower()
    return lower.endswith((".xml", ".txt")) and not lower.startswith(_NOT_LABELS)


def label_files_near(folders: Iterable[Path]) -> list[Path]:
    """In these folders of images, and in their twins such as `labels` for `images`."""
    twins = set()
    for folder in set(folders):
        twins.add(folder)
        above = next(
            (path for path in (folder, *folder.parents) if path.name.lower() in IMAGE_FOLDERS), None
        )
        if above:
            others = (path for path in above.parent.iterdir() if path.name.lower() in LABEL_FOLDERS)
            twins |= {path / folder.relative_to(above) for path in others}
    return sorted({path for twin in twins for path in walk(twin) if is_label_name(path.name)})


def _key(path: Path) -> tuple[str, ...]:
    """`images/train/a.jpg` has the key of `labels/train/a.txt`, and of `a.jpg.txt` there."""
    stem = path.stem
    inner = Path(stem)
    if path.suffix.lower() not in IMAGE_SUFFIXES and inner.suffix.lower() in IMAGE_SUFFIXES:
        stem = inner.stem
    return *(part for part in path.parts[:-1] if part.lower() not in _CONTAINERS), stem


class Pairing:
    def __init__(self, images: Sequence[Path], label_files: Sequence[Path]) -> None:
        suffixes = Counter(path.suffix.lower() for path in label_files)
        self.suffix = (
            ".xml"
            if suffixes[".xml"] and 2 * suffixes[".xml"] >= min(suffixes[".txt"], len(images))
            else ".txt"
        )
        labels = [path for path in label_files if path.suffix.lower() == self.suffix]
        by_key = {_key(path): path for path in labels}
        # Without its twin suffix stripped, `a.jpg.txt` also belongs to `a.jpg.png`.
        by_key |= {(*_key(path)[:-1], path.stem): path for path in labels}
        self.labels = {image: found for image in images if (found := by_key.get(_key(image)))}
        taken = set(self.labels.values())
        spare = defaultdict(list)
        for path in labels:
            if path not in taken:
                spare[_key(path)[-1].casefold()].append(path)
        lonely = [image for image in images if image not in self.labels]
        stems = Counter(image.stem.casefold() for image in lonely)
        for image in lonely:
            stem = image.stem.casefold()
            if stems[stem] == 1 and len(spare[stem]) == 1:
                self.labels[image] = spare.pop(stem)[0]
        self.unused = [path for paths in spare.values() for path in paths]

    def read(self, images: Iterable[Path], reading: Reading) -> list[Sample]:
        """An image with no label file is background."""
        reader = read_voc if self.suffix == ".xml" else read_yolo
        reading.formats.add("voc" if self.suffix == ".xml" else "yolo")
        samples = (
            reader(image, self.labels[image], reading)
            if image in self.labels
            else Sample(str(image), str(image), [])
            for image in images
        )
        return [sample for sample in samples if sample is not None]
