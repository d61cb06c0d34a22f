"""The operations that an export format has to supply. Values are named NCHW tensors."""

from collections.abc import Sequence
from typing import Literal, Protocol

from yolo_ghost.core.boxes import Floats

Function = Literal["relu", "relu6", "sigmoid", "hard_sigmoid", "exp"]


class Builder(Protocol):
    # Starts the name of each operation made from here on.
    scope: str

    def pixels(self) -> str:
        """The input, as floats from 0 to 255."""

    def conv(
        self, x: str, weight: Floats, bias: Floats, stride: int = 1, groups: int = 1
    ) -> str: ...

    def apply(self, function: Function, x: str) -> str: ...

    def add(self, x: str, y: str) -> str: ...

    def multiply(self, x: str, y: str) -> str: ...

    def affine(self, x: str, scale: Floats, shift: Floats | None) -> str:
        """A constant scale and shift for each channel."""

    def concatenate(self, maps: Sequence[str]) -> str: ...

    def channels(self, x: str, begin: int, end: int) -> str: ...

    def mean(self, x: str) -> str: ...

    def max_pool(self, x: str, size: int) -> str: ...

    def upsample(self, x: str) -> str: ...

    def positions(self, like: str, axis: Literal["x", "y"], stride: int) -> str:
        """Each cell's column or row, counted from 1, in a shape that broadcasts to `like`."""

    def output(self, name: str, maps: Sequence[str], fields: int) -> None:
        """A table with a row for each anchor of each cell of each map."""
