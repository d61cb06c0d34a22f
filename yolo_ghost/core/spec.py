"""What a model is. Every model file and export carries its spec."""

from typing import Annotated, Any, Literal, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from yolo_ghost.core import limits
from yolo_ghost.core.errors import InputError, suggest
from yolo_ghost.core.text import parse_json

FORMAT_VERSION = 1
METADATA_KEY = "yolo_ghost"
INPUT = "images"
OUTPUTS = ("boxes", "objectness", "classes")
# Converted graphs pad channels to a multiple of this, and the native runtime relies on it.
CHANNEL_GRAIN = 8
STRIDES = (8, 16, 32)
ANCHORS_PER_LEVEL = 3
BOX_FIELDS = 5
# A tile's side over the input's, unless the model has its own. Photos are shrunk about so much.
TILE_SCALE = 1.5
IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)
DARKNET_ANCHORS = (
    (12, 16),
    (19, 36),
    (40, 28),
    (36, 75),
    (76, 55),
    (72, 146),
    (142, 110),
    (192, 243),
    (459, 401),
)


def _width_and_height(value: Any) -> Any:
    if isinstance(value, str):
        sides = value.lower().split("x")
        return sides * 2 if len(sides) == 1 else sides
    return (value, value) if isinstance(value, int) else value


def _odd(value: int) -> int:
    if value % 2 == 0:
        raise ValueError("a kernel size must be odd")
    return value


Side = Annotated[int, Field(ge=32, le=limits.INPUT_SIDE, multiple_of=32)]
Size = Annotated[tuple[Side, Side], BeforeValidator(_width_and_height)]
TileSide = Annotated[int, Field(ge=32, le=limits.IMAGE_PIXELS)]
Kernel = Annotated[int, Field(ge=1, le=9), AfterValidator(_odd)]
Width = Annotated[int, Field(ge=8, le=2048, multiple_of=8)]
Positive = Annotated[float, Field(gt=0)]
Anchors = Annotated[tuple[tuple[Positive, Positive], ...], Field(min_length=9, max_length=9)]
RegNet = Literal[
    "regnetx_002", "regnetx_004", "regnetx_006", "regnetx_008", "regnetx_016",
    "regnetx_032", "regnetx_040", "regnetx_080", "regnetx_160",
]  # fmt: skip


class Settings(BaseModel):
    """Immutable values that refuse unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Architecture(Settings):
    backbone: Literal["ghostnet", "g-ghostnet"] = "ghostnet"
    neck: Literal["lean", "plain", "classic"] = "lean"
    neck_widths: tuple[Width, Width, Width] = (64, 96, 160)

    width: float = Field(default=1.0, ge=0.1, le=4)
    ghost_ratio: int = Field(default=2, ge=2, le=8)
    primary_kernel: Kernel = 1
    cheap_kernel: Kernel = 3

    regnet: RegNet = "regnetx_004"
    stage_ghost_share: float = Field(default=0.5, ge=0.1, le=0.9)
    stage_mix: bool = True
    stage_cheap_kernel: Kernel = 1


class BackboneSpec(Settings):
    """Describes a file that holds a backbone alone."""

    format_version: int = FORMAT_VERSION
    architecture: Architecture = Architecture()
    mean: tuple[float, float, float] = IMAGENET_MEAN
    std: tuple[Positive, Positive, Positive] = IMAGENET_STD


class ModelSpec(BackboneSpec):
    names: tuple[str, ...] = Field(min_length=1, max_length=limits.CLASSES)
    category_ids: tuple[int | str, ...] | None = None
    size: Size = (416, 416)
    anchors: Anchors = DARKNET_ANCHORS
    decoding: Literal["bounded", "exponential"] = "bounded"
    resize: Literal["letterbox", "stretch"] = "letterbox"
    # An export that takes one float NCHW image of exactly `size`.
    static: bool = False
    # Large images are seen in tiles whose longer side is this many of the image's pixels.
    tile: TileSide | None = None

    @model_validator(mode="after")
    def _one_id_a_class(self) -> ModelSpec:
        if self.category_ids is not None and len(self.category_ids) != len(self.names):
            raise ValueError("category_ids and names differ in length")
        return self

    def resized(self, size: int | str | tuple[int, int] | None) -> ModelSpec:
        """The same model at another input size. Anchors stay, as they are in input pixels."""
        resized = self if size is None else validated(ModelSpec, dict(self, size=size), "size")
        if self.static and resized.size != self.size:
            width, height = self.size
            raise InputError(f"size: a static export runs only at its own size, {width}x{height}")
        return resized

    def tiled(self, tile: bool | None, side: int | None = None) -> ModelSpec:
        """The same model with or without tiles. None leaves that to the model, and to `side`."""
        if tile not in (True, False, None):
            raise InputError(f"tile must be True or False, not {tile!r}; tile_size sets the side")
        if tile is False and side is not None:
            raise InputError("give --no-tile or --tile-size, not both")
        if side is None and tile is not False:
            side = self.tile or (round(TILE_SCALE * max(self.size)) if tile else None)
        return validated(ModelSpec, dict(self, tile=side), "tile_size")


def validated[S: BaseModel](kind: type[S], values: Any, source: object) -> S:
    """Build settings from plain values, or name the first key that is wrong."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
    path = [part for part in fault["loc"] if isinstance(part, str)]
    key = ".".join(path)
    if fault["type"] == "extra_forbidden":
        raise InputError(f"{source}: unknown key {key!r}; {suggest(key, _keys(kind))}")
    cause = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "missing" or not key:
        raise InputError(f"{source}: {key + ': ' if key else ''}{cause}")
    raise InputError(f"{source}: {key} cannot be {fault['input']!r:.60}: {cause}")


def _keys(kind: type[BaseModel]) -> list[str]:
    keys = []
    for name, field in kind.model_fields.items():
        keys.append(name)
        for inner in (field.annotation, *get_args(field.annotation)):
            if isinstance(inner, type) and issubclass(inner, BaseModel):
                keys += [f"{name}.{key}" for key in _keys(inner)]
    return keys


def parse_spec[S: BaseModel](kind: type[S], text: str | None, source: object) -> S:
    """Read the spec that a model file or an export carries."""
    if not text:
        raise InputError(f"{source}: not a yolo-ghost model: it carries no model spec")
    values = parse_json(text, source)
    version = values.get("format_version") if isinstance(values, dict) else None
    if version != FORMAT_VERSION:
        raise InputError(
            f"{source}: has model format {version!r}, and this release reads {FORMAT_VERSION}; "
            "upgrade yolo-ghost"
        )
    return validated(kind, values, source)
