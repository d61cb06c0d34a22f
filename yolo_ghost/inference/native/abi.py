"""What the compiled code and its caller agree on."""

from typing import NamedTuple

# A call passes a table of 64-bit numbers. The outputs' and buffers' addresses follow these.
HEIGHT, WIDTH, PIXELS, CONSTANTS, ZEROS, YIELD, FIRST_MAP = range(7)
# Kernels work in whole tiles, and so touch up to this many cells before or after a map.
SLACK_CELLS = 16
# Each step has this many counters: the shares done, then whether each share is taken.
COUNTERS = 8
ENTRY = "run"


class Program(NamedTuple):
    """A map is given by its stride (0 for a single cell) and its floats a cell."""

    spec: str
    steps: int
    code_bytes: int
    outputs: list[list[tuple[int, int]]]
    buffers: list[list[tuple[int, int]]]
