"""The benchmarks' inputs, made once from a data set and a video."""

import json
import shutil
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks.harness import WORK
from yolo_ghost.data.dataset import open_dataset


def yolo_sample(data: Path, count: int, shape: tuple[int, int] | None = None) -> Path:
    """A seeded sample in the layout that both sides read. Returns its data.yaml."""
    folder = WORK / f"{data.name}-{count}-{'x'.join(map(str, shape or ['whole']))}"
    if not (folder / "data.yaml").exists():
        dataset = open_dataset(data, choose=lambda present: ["train"])
        records = dataset.splits["train"]
        chosen = [
            records[index]
            for index in np.resize(np.random.default_rng(0).permutation(len(records)), count)
        ]
        for split, members in {"train": chosen, "val": chosen[:8]}.items():
            for kind in ("images", "labels"):
                (folder / kind / split).mkdir(parents=True, exist_ok=True)
            for index, record in enumerate(members):
                image = folder / "images" / split / f"{index}.jpg"
                if shape:
                    cv2.imwrite(
                        str(image),
                        cv2.resize(cv2.imread(record.path), shape, interpolation=cv2.INTER_CUBIC),
                    )
                else:
                    shutil.copyfile(record.path, image)
                corners = record.annotations.xyxy / ([record.width, record.height] * 2)
                rows = [
                    record.annotations.labels,
                    (corners[:, :2] + corners[:, 2:]) / 2,
                    corners[:, 2:] - corners[:, :2],
                ]
                np.savetxt(folder / "labels" / split / f"{index}.txt", np.column_stack(rows), "%g")
        text = (
            f"path: {json.dumps(str(folder))}\ntrain: images/train\nval: images/val\nnames: "
            f"{json.dumps(dataset.names)}\n"
        )
        (folder / "data.yaml").write_text(text)
    return folder / "data.yaml"


def images_of(sample: Path) -> Path:
    return sample.parent / "images/train"


def clip(video: Path, width: int, height: int, count: int) -> Path:
    """H.264 of this size and length, from the video's frames after its first two seconds."""
    path = WORK / f"{video.stem}-{height}p-{count}.mp4"
    if not path.exists():
        with av.open(str(video)) as source, av.open(str(path), "w") as target:
            frames = list(islice(source.decode(video=0), 50, 50 + min(count, 200)))
            stream = target.add_stream("libx264", 25, {"preset": "veryfast"})
            stream.width, stream.height = width, height
            for index in range(count):
                frame = av.VideoFrame.from_ndarray(
                    frames[index % len(frames)].to_ndarray(
                        width=width, height=height, format="yuv420p"
                    ),
                    "yuv420p",
                )
                frame.pts = index
                target.mux(stream.encode(frame))
            target.mux(stream.encode(None))
    return path
