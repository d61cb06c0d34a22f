from argparse import ArgumentParser, Namespace

from yolo_ghost import api
from yolo_ghost.cli import shared


def add_arguments(parser: ArgumentParser) -> None:
    shared.add(parser, "model")
    parser.add_argument("--format", required=True, choices=("onnx", "openvino", "ncnn"))
    parser.add_argument(
        "--out", metavar="PATH", required=True, help="a .onnx, .xml or .param file, or a folder"
    )
    parser.add_argument(
        "--static",
        action="store_true",
        help="one float NCHW image of a fixed size, as OpenCV's DNN and NPU compilers want",
    )
    parser.add_argument(
        "--half",
        action="store_true",
        help="store the weights in float16: half the file, the same speed",
    )
    parser.add_argument(
        "--int8",
        action="store_true",
        help="quantise, and print the mAP and latency before and after",
    )
    parser.add_argument(
        "--data", metavar="PATH", help="the data set that --int8 calibrates and scores on"
    )
    shared.add(parser, "size", "classes")


def run(options: Namespace) -> None:
    result = api.export(**shared.keywords(options, "started"))
    lines = [
        f"Wrote {result.path}",
        f"Largest error against torch: {result.box_error:.1e} of a box's size, "
        f"{result.score_error:.1e} in a score",
    ]
    if result.before_int8 and result.after_int8:
        pairs = ("float", result.before_int8), ("int8", result.after_int8)
        rows = [(name, m.ap, m.ap50, f"{m.milliseconds:.1f}") for name, m in pairs]
        lines.append(shared.table([("", "AP", "AP50", "ms"), *rows]))
    lines.append(shared.next_command("predict", "YOUR_IMAGES", "--model", result.path))
    shared.say(options, *lines)
