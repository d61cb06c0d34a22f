import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import yolo_ghost
from tests.support import json_lines, write, write_image, write_turned
from yolo_ghost import Detector
from yolo_ghost.core.boxes import pairwise_iou
from yolo_ghost.core.names import match_names
from yolo_ghost.data.synthetic import NAMES, draw_shapes
from yolo_ghost.media.drawing import tag
from yolo_ghost.media.fonts import font_file
from yolo_ghost.models.weights.file import read_spec, read_state, write_weights


@pytest.fixture
def predict(cli, trained):
    return lambda *words: cli("predict", *words, "--model", trained.best, "--json", "-")


@pytest.fixture
def photo(shapes):
    return shutil.copy(shapes / "images/val/val0.jpg", "a.jpg")


def test_boxes_are_in_pixels_of_the_upright_original(predict, trained, random):
    pixels, drawn = draw_shapes(random, 1600, 1280)
    drawn = np.array(drawn)
    detector = Detector(trained.best)
    for orientation in range(1, 9):
        path = write_turned(f"in/{orientation}.jpg", pixels, orientation)
        for found in (detector(path), detector(Image.open(path)), detector(pixels)):
            overlap = pairwise_iou(drawn[:, 1:].astype(float), found.xyxy)
            assert (overlap.max(1) > 0.6).all()
    lines = json_lines(predict("in").out)
    assert [(line["source"], line["frame"], line["width"], line["height"]) for line in lines] == [
        (f"in/{n}.jpg", None, 1600, 1280) for n in range(1, 9)
    ]
    assert lines[-1]["detections"] == detector(path).to_json()
    first = lines[0]["detections"][0]
    assert (
        list(first) == ["label", "class_id", "score", "box"]
        and first["label"] == NAMES[first["class_id"]]
    )
    assert Image.open("runs/predict/6.jpg").size == (1600, 1280)


@pytest.mark.parametrize("size", [(1, 1), (8000, 40), (40, 8000), (8200, 6100)])
def test_extreme_sizes(predict, size):
    line = json_lines(predict(write_image("a.jpg", size), "--conf", 0.001, "--out", "out").out)[0]
    assert (line["width"], line["height"]) == size == Image.open("out/a.jpg").size
    assert all(
        0 <= x1 <= x2 <= size[0] and 0 <= y1 <= y2 <= size[1]
        for x1, y1, x2, y2 in (d["box"] for d in line["detections"])
    )


def test_bad_files_are_named_and_the_rest_are_done(predict, photo):
    write("cut.jpg", Path(photo).read_bytes()[:1200])
    write("empty.png", b"")
    run = predict("cut.jpg", photo, "empty.png", "absent.jpg", "*.jpg")
    assert run.status == 1 and all(
        name in run.err for name in ("cut.jpg", "empty.png", "absent.jpg")
    )
    assert [line["source"] for line in json_lines(run.out)] == ["a.jpg", "a.jpg"]
    assert predict("empty.png").status == 2


def test_nothing_is_overwritten(cli, predict, photo, trained):
    original = Path(photo).read_bytes()
    paths = [write(f"{folder}/a.jpg", original) for folder in ("x", "y")]
    assert predict(*paths, "--out", "x").status == 0
    assert sorted(path.name for path in Path("x").iterdir()) == ["a-2.jpg", "a-3.jpg", "a.jpg"]
    assert cli("predict", photo, "--model", trained.best, "--json", photo).status == 2
    assert paths[0].read_bytes() == Path(photo).read_bytes() == original


def test_only_keeps_the_named_classes(predict, shapes):
    lines = json_lines(predict(shapes / "images/val", "--only", "Disc", "--no-draw").out)
    assert {found["label"] for line in lines for found in line["detections"]} == {"disc"}
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("predict a.jpg --only dgo", "did you mean 'dog'"),
        ("predict a.jpg --conf 25", "conf cannot be 25"),
        ("predict a.jpg --size 100", "multiple of 32"),
        ("predict a.jpg --runtime openvine", "did you mean 'openvino'"),
        ("predict a.jpg --device cuda:99", "not available"),
        ("predict a.jpg --model absent.onnx", "absent.onnx: no such"),
        ("predict a.jpg --out a.jpg", "cannot be written"),
        ("predict a.jpg --show", "opencv-python"),
        ("train --data absent", "absent: no such"),
        ("train --data DATA --set learning_rat=1", "did you mean 'learning_rate'"),
        ("train --data DATA --set augment.mosiac=1", "did you mean 'augment.mosaic'"),
        ("train --data DATA --set assignment=dinamic", "'dynamic' or 'static'"),
        ("train --data DATA --cfg gghostnet", "did you mean"),
        ("train --data DATA --epochs 0", "epochs cannot be 0"),
        ("train --data DATA --minutes nan", "minutes must be"),
        ("train --data DATA --init absent.pth", "absent.pth"),
        ("eval --data DATA", "none of its classes"),
        ("eval --data DATA --split test", "has no test split"),
        ("check --data .", "no labelled boxes"),
        ("export --format onnx --out a.onnx --int8", "needs --data"),
    ],
)
def test_a_wrong_call_gets_one_message(cli, photo, shapes, words, message, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    run = cli(*(shapes if word == "DATA" else word for word in words.split()))
    assert run.status == 2 and message in run.err.splitlines()[-1] and run.err.count("error:") == 1


def test_eval_writes_results_that_score_the_same_and_its_pictures(cli, trained, shapes):
    run = cli(
        "eval",
        "--data",
        shapes,
        "--model",
        trained.best,
        "--out",
        "out",
        "--json",
        "-",
        "--size",
        64,
    )
    report = json.loads(run.out)
    assert (
        report["images"] == 24
        and set(report["per_class"]) == set(NAMES)
        and len(report["coco"]["stats"]) == 12
    )
    again = yolo_ghost.evaluate(shapes, detections="out/detections.json")
    assert again.stats == pytest.approx(
        report["coco"]["stats"]
    ) and again.all_point == pytest.approx(report["voc"]["all_point"])
    assert {path.name for path in Path("out").glob("*.png")} == {
        "pr_curves.png",
        "confusion_matrix.png",
    }
    rows = csv.DictReader(Path("out/mistakes.csv").read_text().splitlines())
    ranked = [float(row["confidence"]) for row in rows]
    assert (
        ranked == sorted(ranked, reverse=True)
        and len(list(Path("out/worst").iterdir())) == min(len(ranked), 12) > 0
    )


def renamed(trained, names):
    path = Path("renamed.safetensors")
    write_weights(
        path, read_spec(trained.best).model_copy(update={"names": names}), read_state(trained.best)
    )
    return path


def test_eval_matches_classes_by_name(trained, shapes):
    expected = yolo_ghost.evaluate(shapes, model=trained.best, runtime="torch").per_class
    data = Path(shutil.copytree(shapes, "data"))
    for labels in data.glob("labels/val/*.txt"):
        labels.write_text(
            "".join(f"{2 - int(line[0])}{line[1:]}\n" for line in labels.read_text().splitlines())
        )
    write(data / "data.yaml", "val: images/val\nnames: [kite, potted plant, tv]")
    result = yolo_ghost.evaluate(
        data, model=renamed(trained, ("tvmonitor", "pottedplant", "cow")), runtime="torch"
    )
    assert [row.AP for row in result.per_class.values()] == pytest.approx(
        [0, expected["square"].AP, expected["disc"].AP]
    )
    assert (result.settings["only_in_model"], result.settings["only_in_data"]) == (
        ["cow"],
        ["kite"],
    )
    assert match_names(["Cat", "cat", "aeroplane"], ["cat", "airplane"]) == [-1, 0, 1]


def test_class_names_stay_text(cli, trained, shapes):
    names = ("=SUM(A1)", "../../кошка é", "$\\bad{$ 猫")
    classes = write("names.txt", "\n".join(names))
    assert (
        cli(
            "eval",
            "--data",
            shapes,
            "--classes",
            classes,
            "--model",
            renamed(trained, names),
            "--runtime",
            "torch",
            "--out",
            "out",
        ).status
        == 0
    )
    cells = [
        row[0] for row in csv.reader(Path("out/per_class.csv").read_text("utf-8-sig").splitlines())
    ]
    assert cells == ["class", "'=SUM(A1)", *names[1:]]
    assert sorted(path.name for path in Path().iterdir()) == [
        "names.txt",
        "out",
        "renamed.safetensors",
    ]


@pytest.mark.parametrize("letters", ["éü", "кя", "猫狗"])
def test_letters_of_any_script_are_drawn_as_themselves(letters):
    from matplotlib.ft2font import FT2Font

    if letters == "猫狗" and not FT2Font(font_file(letters)).get_char_index(ord("猫")):
        pytest.skip("no Chinese font is installed")
    # Letters that a font lacks all come out as the same box.
    assert not np.array_equal(*(tag(letter, 20, (0, 0, 0)) for letter in letters))


def test_check_writes_sheets_and_bench_ranks_the_runtimes(cli, shapes, trained):
    run = cli("check", "--data", shapes, "--out", "out", "--json", "report.json")
    assert (
        run.status == 0
        and json.loads(Path("report.json").read_text())["splits"]["val"]["images"] == 24
    )
    assert sorted(path.name for path in Path("out").iterdir()) == ["train.jpg", "val.jpg"]
    table = cli("bench", "--model", trained.best, "--size", 64).out.splitlines()
    assert {line.split()[0] for line in table[1:-1]} >= {"openvino", "onnxruntime", "ncnn", "torch"}
    assert table[-1].endswith(table[1].split()[0])


def test_all_of_pngsuite_predicts(predict, shared):
    run = predict(shared / "data/media/pngsuite/png")
    assert run.status == 0 and len(json_lines(run.out)) == 161
