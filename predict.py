"""The same as `yolo-ghost predict`."""

import sys

from yolo_ghost.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main(["predict", *sys.argv[1:]]))
