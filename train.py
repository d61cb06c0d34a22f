"""The same as `yolo-ghost train`."""

import sys

from yolo_ghost.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main(["train", *sys.argv[1:]]))
