"""Parsing users' XML, without entities or the network."""

from pathlib import Path
from typing import Any

from lxml import etree

from yolo_ghost.core import limits
from yolo_ghost.core.errors import InputError
from yolo_ghost.core.text import read_bytes


def read_xml(path: Path, root_tag: str, what: str, limit: int = limits.SMALL_TEXT_BYTES) -> Any:
    """The root element, with tags in lower case and without namespaces. A file may be empty."""
    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
    )
    try:
        root = etree.fromstring(read_bytes(path, limit).lstrip() or f"<{root_tag}/>", parser)
    except etree.XMLSyntaxError as error:
        raise InputError(f"{path}: not valid XML: {error.msg}") from None
    for element in root.iter():
        tag = element.tag
        if not isinstance(tag, str):
            raise InputError(f"{path}: uses XML entities, which are not expanded")
        if not tag.islower() or tag[0] == "{":
            element.tag = tag.rpartition("}")[2].lower()
    if root.tag != root_tag:
        raise InputError(f"{path}: not {what}: its root is <{root.tag}>, not <{root_tag}>")
    return root
