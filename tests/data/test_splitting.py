from pathlib import Path

import numpy as np
import pytest

from tests.data.photos import add, panning, photo
from yolo_ghost.data.dataset import open_dataset
from yolo_ghost.data.duplicates import _close_hashes
from yolo_ghost.data.splitting import hold_out_by_name


def held_out():
    dataset = open_dataset("set")
    train, val = dataset.train_and_val()
    assert len(train) + len(val) == len(dataset.splits["train"])
    return {Path(record.path).stem for record in val}


def test_unrelated_photos_are_split_by_name_alone():
    for index in range(60):
        add(f"{index}.jpg", photo(index))
    by_name = hold_out_by_name(open_dataset("set").splits["train"], "set")[1]
    assert held_out() == {record.id for record in by_name}


def test_near_copies_stay_on_one_side():
    for index in range(40):
        add(f"a{index}.png", photo(index))
        add(f"b{7 * index % 40}.jpg", photo(index), quality=40)
    val = held_out()
    originals = [int(name[1:]) for name in val if name[0] == "a"]
    assert originals
    assert val == {name for index in originals for name in (f"a{index}", f"b{7 * index % 40}")}


@pytest.mark.parametrize("videos", [2, 6])
def test_videos_are_held_out_whole(videos):
    for video in range(videos):
        for index, pixels in enumerate(panning(video, 12)):
            add(f"clip{video}_{index}.jpg", pixels)
    val = held_out()
    clips = {name.partition("_")[0] for name in val}
    assert 0 < len(clips) <= videos / 2 and len(val) == 12 * len(clips)


@pytest.mark.parametrize(
    ("name", "frames"),
    [("{}", panning(0, 20)), ("frame_{}", [photo(index) for index in range(20)])],
    ids=["alike", "named as frames"],
)
def test_a_lone_video_gives_its_last_stretch(name, frames):
    for index, pixels in enumerate(frames):
        add(f"{name.format(index)}.jpg", pixels)
    add("z.jpg", frames[3])
    assert held_out() == {name.format(18), name.format(19)}


def test_close_hashes_are_found_and_each_has_few_candidates(random):
    bits = random.integers(0, 2, (2000, 128), np.uint8)
    changed = bits[:100] ^ (random.random((100, 128)) < 0.04)
    rows = np.packbits(np.vstack([bits, changed, np.zeros((500, 128), np.uint8)]), axis=1)
    pairs = _close_hashes([row.tobytes() for row in rows])
    assert {pair for pair in pairs if pair[0] < 2100} == {(row, 2000 + row) for row in range(100)}
    assert len(pairs) <= 100 + 4 * 500
