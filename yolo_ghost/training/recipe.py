"""Training recipes: a YAML file, with the command line's settings laid over it."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BeforeValidator, Field, WrapValidator

from yolo_ghost.core.errors import InputError, suggest
from yolo_ghost.core.spec import Anchors, Architecture, Settings, Size, TileSide, validated
from yolo_ghost.core.storage import PathLike, shipped
from yolo_ghost.core.text import parse_yaml, read_yaml

Share = Annotated[float, Field(ge=0, le=1)]
# None stands for a value that training chooses.
Auto = BeforeValidator(lambda value: None if value in ("auto", "null", "") else value)
Count = Annotated[Annotated[int, Field(ge=1, le=10**6)] | None, Auto]


def _paired(value: Any) -> Any:
    """Anchors may also be written as `yolo-ghost anchors` prints them."""
    numbers = value.split(",") if isinstance(value, str) else value
    flat = isinstance(numbers, list) and not any(isinstance(item, list | tuple) for item in numbers)
    return [numbers[index : index + 2] for index in range(0, len(numbers), 2)] if flat else value


def _or_no_tiles(value: Any, as_side: Callable[[Any], Any]) -> Any:
    return 0 if value in (0, "0") else as_side(value)


class Augmentation(Settings):
    mosaic: Share = 1.0
    mixup: Share = 0.0
    calm_ending: Share = 0.15
    scale: float = Field(default=0.5, ge=0, le=0.9)
    aspect: float = Field(default=0.0, ge=0, le=3)
    shift: Share = 0.1
    flip: Share = 0.5
    turn: Share = 0.0
    hue: float = Field(default=0.015, ge=0, le=0.5)
    saturation: Share = 0.6
    value: float = Field(default=0.4, ge=0, le=0.9)


class Recipe(Settings):
    model: Architecture = Architecture()
    init: Annotated[str | None, Auto] = None
    size: Annotated[Size | None, Auto] = None
    tile: Annotated[TileSide | None, WrapValidator(_or_no_tiles), Auto] = None
    anchors: Annotated[Anchors | None, BeforeValidator(_paired), Auto] = None
    epochs: Count = None
    batch: Count = None
    seed: int = Field(default=0, ge=0, lt=2**63)
    optimiser: Literal["muon", "adamw"] = "muon"
    learning_rate: float = Field(default=8e-3, gt=0, le=1)
    weight_decay: Share = 0.05
    backbone_rate: Annotated[Share | None, Auto] = None
    freeze: Annotated[Share | None, Auto] = None
    frozen_stages: Annotated[Annotated[int, Field(ge=0, le=3)] | None, Auto] = None
    teacher: Annotated[str | None, Auto] = None
    teacher_weight: float = Field(default=5.0, gt=0, le=1000)
    start_size: float = Field(default=1.0, ge=0.25, le=1)
    repeat_threshold: Share = 0.0
    assignment: Literal["dynamic", "static"] = "dynamic"
    augment: Augmentation = Augmentation()
    hardening: Annotated[Share | None, Auto] = None
    workers: Annotated[Annotated[int, Field(ge=0, le=256)] | None, Auto] = None
    kernels: bool = True
    mixed_precision: bool = True
    compile: bool = False

    def to_yaml(self) -> str:
        values = self.model_dump(mode="json")
        return yaml.safe_dump(values, sort_keys=False, default_flow_style=None, allow_unicode=True)


def _recipe_file(cfg: PathLike) -> Path:
    shipped_recipes = {path.stem: path for path in sorted(shipped("cfg").glob("*.yaml"))}
    if Path(cfg).is_file():
        return Path(cfg)
    if str(cfg) not in shipped_recipes:
        raise InputError(
            f"{cfg}: neither a file nor a shipped recipe; {suggest(str(cfg), shipped_recipes)}"
        )
    return shipped_recipes[str(cfg)]


def parse_settings(settings: Mapping[str, Any] | Sequence[str] | None) -> dict[str, Any]:
    """`KEY=VALUE` words, or a mapping, to values by dotted key."""
    if settings is None or isinstance(settings, Mapping):
        return dict(settings or {})
    values = {}
    for setting in [settings] if isinstance(settings, str) else settings:
        key, equals, text = setting.partition("=")
        if not equals:
            raise InputError(f"--set {setting}: expected KEY=VALUE")
        values[key.strip()] = parse_yaml(text, f"--set {key}")
    return values


def overridden(values: dict[str, Any], settings: Mapping[str, Any], source: object) -> Recipe:
    for key, value in settings.items():
        section, dot, name = key.partition(".")
        inner = values.get(section)
        values[section] = (
            {**(inner if isinstance(inner, dict) else {}), name: value} if dot else value
        )
    return validated(Recipe, values, source)


def load_recipe(cfg: PathLike | None, settings: Mapping[str, Any] | None = None) -> Recipe:
    path = _recipe_file(cfg or "ghostnet")
    values = read_yaml(path)
    validated(Recipe, values, path)
    return overridden(values, settings or {}, "settings")
