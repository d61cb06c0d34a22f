"""The same as `yolo-ghost eval`."""

import sys

from yolo_ghost.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main(["eval", *sys.argv[1:]]))
