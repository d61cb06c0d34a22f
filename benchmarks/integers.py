"""What the default's reduced precision costs in AP against float32 torch."""

import argparse
from pathlib import Path

import yolo_ghost
from benchmarks.harness import print_machine, print_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", metavar="MODEL=DATA", nargs="+")
    pairs = [pair.split("=", 1) for pair in parser.parse_args().pairs]
    print_machine()

    def row(model: str, data: str) -> list[object]:
        exact, default = (
            yolo_ghost.evaluate(data, model=model, runtime=runtime, device="cpu")
            for runtime in ("torch", "auto")
        )
        points = f"{100 * exact.ap:.2f}", f"{100 * default.ap:.2f}"
        return [Path(data).name, exact.images, *points, f"{100 * (default.ap - exact.ap):+.2f}"]

    header = ["Data", "images", "AP in float32", "by default", "change"]
    print_table(header, (row(*pair) for pair in pairs))


if __name__ == "__main__":
    main()
