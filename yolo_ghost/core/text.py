"""Reading users' text files, within the stated limits."""

import json
from pathlib import Path
from typing import Any

from yolo_ghost.core import limits
from yolo_ghost.core.errors import InputError


def read_bytes(path: Path, limit: int = limits.SMALL_TEXT_BYTES) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise InputError(
                f"{path}: larger than the limit of {limit >> 20} MiB for this kind of file"
            )
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def read_text(path: Path, limit: int = limits.SMALL_TEXT_BYTES) -> str:
    try:
        text = read_bytes(path, limit).decode("utf-8-sig")
        if "\0" not in text:
            return text
    except UnicodeDecodeError:
        pass
    raise InputError(f"{path}: its text encoding is not UTF-8; save it as UTF-8")


def read_lines(path: Path, limit: int = limits.SMALL_TEXT_BYTES) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number."""
    lines = enumerate(read_text(path, limit).splitlines(), 1)
    return [(number, text) for number, line in lines if (text := line.strip())]


def parse_json(text: str, source: object, **options: Any) -> Any:
    try:
        return json.loads(text, **options)
    except RecursionError:
        raise InputError(f"{source}: the JSON is nested too deeply") from None
    except ValueError as error:
        raise InputError(f"{source}: not valid JSON: {error}") from None


def parse_yaml(text: str, source: object) -> Any:
    """Every scalar stays text, so that a class named `no` or `007` keeps its name."""
    import yaml  # Only now, so that a photo does not wait for it.

    try:
        _refuse_runaway(text, source)
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{source}: not valid YAML: {' '.join(str(error).split())}") from None


def read_yaml(path: Path) -> dict[str, Any]:
    values = parse_yaml(read_text(path, limits.YAML_BYTES), path)
    if not isinstance(values, dict | None):
        raise InputError(f"{path}: expected lines of the form 'key: value'")
    return values or {}


def _refuse_runaway(text: str, source: object) -> None:
    """Measure the document as if its aliases were expanded, without expanding them."""
    import yaml

    nodes = 0
    open_collections: list[tuple[str | None, int]] = []
    anchored: dict[str | None, int] = {}
    for event in yaml.parse(text, yaml.BaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, nodes))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, nodes_before = open_collections.pop()
            anchored[anchor] = nodes - nodes_before
        nodes += anchored.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if nodes > limits.YAML_NODES or len(open_collections) > limits.NESTING:
            raise InputError(
                f"{source}: the YAML is past the limit of {limits.YAML_NODES:,} values "
                f"or {limits.NESTING} levels of nesting"
            )
