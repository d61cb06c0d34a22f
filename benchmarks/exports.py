"""What each runtime and export costs in AP against float32 torch, and how fast it is."""

import argparse
from pathlib import Path

import yolo_ghost
from benchmarks.harness import WORK, print_machine, print_table
from yolo_ghost.inference.timing import measure_speeds

EXPORTS = {
    "ONNX on ONNX Runtime": ("float.onnx", "onnxruntime", {"format": "onnx"}),
    "ONNX, `--static`, on OpenVINO": ("static.onnx", "auto", {"format": "onnx", "static": True}),
    "OpenVINO, `--half`": ("half.xml", "auto", {"format": "openvino", "half": True}),
    "ncnn": ("float.param", "auto", {"format": "ncnn"}),
    "OpenVINO, `--int8`": ("int8.xml", "auto", {"format": "openvino", "int8": True}),
    "ONNX, `--int8`, on OpenVINO": ("int8.onnx", "auto", {"format": "onnx", "int8": True}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model")
    options = parser.parse_args()
    print_machine()
    setups = {"torch, float32": (options.model, "torch"), "the default": (options.model, "auto")}
    for title, (name, runtime, how) in EXPORTS.items():
        setups[title] = (
            yolo_ghost.export(
                options.model, out=WORK / "exports" / name, data=options.data, **how
            ).path,
            runtime,
        )
    scores = [
        yolo_ghost.evaluate(options.data, model=model, runtime=runtime, device="cpu")
        for model, runtime in setups.values()
    ]
    speeds = measure_speeds(
        [yolo_ghost.Detector(model, runtime, "cpu") for model, runtime in setups.values()]
    )
    rows = [
        (
            title,
            f"{100 * score.ap:.2f}",
            f"{100 * (score.ap - scores[0].ap):+.2f}",
            f"{100 * score.ap50:.2f}",
            speed.milliseconds,
        )
        for title, score, speed in zip(setups, scores, speeds, strict=True)
    ]
    print_table(["Form", "AP", "change", "AP50", "ms a frame"], rows)


if __name__ == "__main__":
    main()
