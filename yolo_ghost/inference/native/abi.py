"""What the compiled code and its caller agree on."""

from typing import NamedTuple

# A call passes a table of 64-bit numbers. The outputs' and buffers' addresses follow these.
HEIGHT, WIDTH, PIXELS, CONSTANTS, ZEROS, YIELD, CONF, FIRST_MAP = range(8)
# Kernels work in whole tiles, and so touch up to this many cells before or after a map.
SLACK_CELLS = 16
# Each step has this many counters: the shares done, then whether each share is taken.
COUNTERS = 8
ENTRY = "run"
# A cache line, in bytes.
LINE = 64


class Program(NamedTuple):
    """A map is given by its stride (0 for a single cell) and its bytes a cell."""

    spec: str
    integers: bool
    steps: int
    # The numbers that each output has for a candidate.
    fields: list[int]
    buffers: list[list[tuple[int, int]]]
    code_bytes: int = 0
