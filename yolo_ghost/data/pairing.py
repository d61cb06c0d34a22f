"""Finding the label file of each image, in formats that have one for each."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from yolo_ghost.data.formats.voc import read_voc
from yolo_ghost.data.formats.yolo import read_yolo
from yolo_ghost.data.samples import ReadContext, Sample
from yolo_ghost.media.images import walk

IMAGE_FOLDERS = frozenset({"images", "image", "imgs", "img", "jpegimages"})
LABEL_FOLDERS = frozenset({"labels", "label", "annotations", "annotation", "xmls", "xml"})
_CONTAINERS = IMAGE_FOLDERS | LABEL_FOLDERS
_NOT_LABELS = ("classes", "readme", "license", "notes")


def is_label_name(name: str) -> bool:
    lower = name.lower()
    return lower.endswith((".xml", ".txt")) and lower.partition(".")[0] not in _NOT_LABELS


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


@lru_cache(maxsize=256)
def _folder_key(folder: Path) -> tuple[str, ...]:
    """`images/train`, `train/labels` and `train_images` have one key."""
    words = (word for part in folder.parts for word in part.split("_"))
    return tuple(word for word in words if word.lower() not in _CONTAINERS)


class LabelPairing:
    """A label file has its image's name, with or without the image's suffix."""

    def __init__(self, images: Sequence[Path], label_files: Sequence[Path]) -> None:
        # Where an image has both, its XML is used: it names the classes.
        ordered = sorted(label_files, key=lambda path: path.suffix.lower() == ".xml")
        by_name = {(_folder_key(path.parent), path.stem): path for path in ordered}
        self.labels = {}
        for image in images:
            folder = _folder_key(image.parent)
            if found := by_name.pop((folder, image.name), None) or by_name.get(
                (folder, image.stem)
            ):
                self.labels[image] = found
        taken = set(self.labels.values())
        spare = defaultdict(list)
        for path in by_name.values():
            if path not in taken:
                spare[path.stem.casefold()].append(path)
        # In folders of unusual names, a name that occurs once on each side still pairs.
        lonely = [image for image in images if image not in self.labels]
        stems = Counter(image.stem.casefold() for image in lonely)
        for image in lonely:
            stem = image.stem.casefold()
            if stems[stem] == 1 and len(spare[stem]) == 1:
                self.labels[image] = spare.pop(stem)[0]
        self.unused = [
            path
            for stem, paths in spare.items()
            for path in paths
            if stem in stems
            or path.suffix.lower() == ".xml"
            or LABEL_FOLDERS & set(path.parts[-3:-1])
        ]

    def read(self, images: Iterable[Path], reading: ReadContext) -> list[Sample]:
        samples: list[Sample | None] = []
        for image in images:
            if labels := self.labels.get(image):
                is_xml = labels.suffix.lower() == ".xml"
                reading.formats.add("voc" if is_xml else "yolo")
                samples.append((read_voc if is_xml else read_yolo)(image, labels, reading))
            else:
                samples.append(Sample(str(image), str(image), []))
        if bare := [
            sample.image for sample in samples if sample and sample.label_file == sample.image
        ]:
            others = f", like {len(bare) - 1} more," if len(bare) > 1 else ""
            reading.note(bare[0], f"has no label file{others} and so is background")
        return [sample for sample in samples if sample is not None]
