from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmarks.scenes import SCENES, SUITED, bytetrack_ids, film, idf1, our_ids
from tests.inference.blobs import BlobRuntime, painted
from tests.support import PORTRAIT, detections, json_lines, write, write_video
from yolo_ghost import Detector, InputError, Tracker
from yolo_ghost.media.sources import Source, grouped


def square(left, top=0, side=40):
    return left, top, left + side, top + side


def ids_along(lefts, scores=None, times=None, labels=None):
    """Of one object. None where it is left out."""
    tracker, ids = Tracker(), []
    for row, left in enumerate(lefts):
        found = detections(
            [square(left)], [scores[row] if scores else 0.9], labels and [labels[row]]
        )
        tracked = tracker(found, times[row] if times else row / 25)
        ids.append(tracked.tracks[0] if len(tracked) else None)
    return ids


@pytest.mark.parametrize("name", SCENES)
def test_idf1_is_at_least_bytetracks(name):
    scene = SCENES[name]
    films = [film(scene, seed) for seed in range(2)]
    theirs = np.mean([idf1(seen, bytetrack_ids(seen, scene.rate, **SUITED)) for seen in films])
    assert np.mean([idf1(seen, our_ids(seen)) for seen in films]) >= theirs > 0.5


def test_faint_boxes_continue_a_track_and_never_start_one():
    scores = [0.2, 0.2, 0.9, 0.2, 0.9, 0.12, 0.12, 0.9]
    assert ids_along(range(0, 40, 5), scores) == [None, None, -1, None, 1, 1, 1, 1]


def test_real_times_bridge_skipped_frames():
    times = [0, 0.04, 0.08, 0.12, 0.16, 1.0, 1.04]
    lefts = [400 * time for time in times]
    assert ids_along(lefts, times=times) == [-1, 1, 1, 1, 1, 1, 1]
    assert ids_along(lefts)[-2:] == [-1, 2]


def test_a_track_outlasts_a_change_of_class_and_slow_frames():
    assert ids_along([0, 5, 10, 15], labels=[0, 0, 1, 0]) == [-1, 1, 1, 1]
    assert ids_along([0, 5, 0, 5], times=[0, 60, 120, 180]) == [-1, 1, 1, 1]


@pytest.mark.parametrize(("missed", "ids"), [(25, [1]), (80, [-1])])
def test_a_track_ends_after_three_seconds_unseen(missed, ids):
    tracker, there, gone = Tracker(), detections([square(0)], [0.9]), detections([], [])
    for frame, found in enumerate([there] * 3 + [gone] * missed + [there]):
        tracked = tracker(found, frame / 25)
    assert tracked.tracks.tolist() == ids


def test_objects_that_meet_head_on_keep_their_ids():
    tracker = Tracker()
    for step in range(21):
        lefts = [10 * step] if step == 10 else [10 * step, 200 - 10 * step]
        tracked = tracker(detections(list(map(square, lefts)), [0.9] * len(lefts)), step / 25)
    assert tracked.tracks.tolist() == [1, 2]


def test_one_object_under_two_classes_gets_one_id():
    tracker, found = Tracker(), detections([square(0), square(1)], [0.9, 0.5], [0, 1])
    assert [tracker(found).tracks.tolist() for _ in range(4)] == [[-1, -1]] + [[1, -1]] * 3


def test_a_box_around_two_tracked_objects_gets_no_id():
    tracker, boxes = Tracker(), [square(0), square(45), (0, 0, 85, 40)]
    for count in (2, 2, 3, 3, 3):
        tracked = tracker(detections(boxes[:count], [0.9] * count))
    assert tracked.tracks.tolist() == [1, 2, -1]


def test_only_the_best_boxes_are_tracked(monkeypatch):
    monkeypatch.setattr("yolo_ghost.core.limits.TRACKED_BOXES", 1)
    tracker, found = Tracker(), detections([square(0), square(99)], [0.9, 0.8])
    assert [tracker(found).tracks.tolist() for _ in range(2)] == [[-1, -1], [1, -1]]


def test_wrong_numbers_are_refused():
    with pytest.raises(InputError, match="from 0 to 1"):
        Tracker(25)
    with pytest.raises(InputError, match="seconds"):
        Tracker()(detections([], []), np.nan)


def moving(scores):
    return [painted(256, 64, [square(12 * step, 8)], scores=[s]) for step, s in enumerate(scores)]


def tracks_of(source, **options):
    results = Detector(BlobRuntime()).stream(source, track=True, **options)
    return [found.tracks.tolist() for found in results]


def test_a_conf_that_is_given_holds_for_every_box():
    write_video("a.mp4", moving([0.9, 0.9, 0.2, 0.2, 0.9]))
    assert tracks_of("a.mp4") == [[-1], [1], [1], [1], [1]]
    assert tracks_of("a.mp4", conf=0.25) == [[-1], [1], [], [], [1]]


def test_each_folder_is_a_video_in_the_order_of_its_numbers():
    for folder in ("frames/a", "frames/b"):
        Path(folder).mkdir(parents=True)
        for number, pixels in enumerate(moving([0.9] * 12)):
            Image.fromarray(pixels).save(f"{folder}/f{number}.png")
    assert tracks_of("frames") == ([[-1]] + [[1]] * 11) * 2


def test_predict_writes_ids_and_passes_over_a_broken_frame(cli):
    photo = np.asarray(Image.open(PORTRAIT))
    frames = [photo[:, left : left + 480] for left in range(0, 32, 8)]
    write_video("clip.mp4", frames)
    for name, pixels in zip("cab", frames, strict=False):
        Image.fromarray(pixels).save(f"{name}.jpg")
    sources = "clip.mp4", "c.jpg", "a.jpg", write("broken.jpg", "no image"), "b.jpg"
    run = cli("predict", *sources, "--track", "--model", "voc", "--out", "out", "--json", "-")
    lines = json_lines(run.out)
    assert run.status == 1 and Path("out/clip.mp4").exists()
    assert [line["source"] for line in lines[4:]] == ["c.jpg", "a.jpg", "b.jpg"]
    assert [line["detections"][0]["track"] for line in lines] == [None, 1, 1, 1, None, 1, 1]


def test_four_cars_get_four_ids(shared):
    results = Detector("voc").stream(shared / "data/media/car-detection.mp4", track=True)
    assert {track for found in results for track in found.tracks.tolist()} == {-1, 1, 2, 3, 4}


def test_after_a_long_gap_an_id_stays_only_with_what_has_not_moved():
    assert ids_along([0, 0, 1800], times=[0, 0.1, 60]) == [-1, 1, -1]
    assert ids_along([0, 0, 0], times=[0, 60, 120]) == [-1, 1, 1]


def test_frames_are_one_video_in_a_shells_order_and_around_other_files():
    names = "10.jpg", "1.jpg", "1.mp4", "2.jpg"
    sources = [Source("image" if "jpg" in name else "video", name, name) for name in names]
    groups = [[source.output for source in group] for group in grouped(sources, as_frames=True)]
    assert groups == [["1.jpg", "2.jpg", "10.jpg"], ["1.mp4"]]


def test_faint_boxes_do_not_count_towards_the_cap():
    Image.fromarray(next(iter(moving([0.15])))).save("faint.png")
    (found,) = Detector(BlobRuntime()).stream("faint.png", track=True, max_detections=1)
    assert not len(found) and not found.capped
