"""Each refusal, in a process whose memory and CPU time are capped."""

import json
import struct
import zlib
from itertools import pairwise

import pytest

from tests.support import voc_object, voc_xml, write, write_image
from yolo_ghost.core import limits

CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
from yolo_ghost.cli.main import main
sys.exit(main())
"""
LEVELS = "abcdefghijkl"
PAIRS = list(pairwise(LEVELS))


def huge_png():
    content = write_image("a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


def huge_jpeg():
    return (
        write_image("a.jpg")
        .read_bytes()
        .replace(struct.pack(">BHH", 8, 80, 100), struct.pack(">BHH", 8, 60_000, 60_000))
    )


def expanding_xml():
    entities = '<!ENTITY a "aaaaaaaaaa">' + "".join(
        f'<!ENTITY {new} "{f"&{old};" * 10}">' for old, new in PAIRS
    )
    return f"<!DOCTYPE annotation [{entities}]>" + voc_xml(voc_object("&l;"))


CASES = {
    "png": ("a.jpg", huge_png, "limit"),
    "jpeg": ("a.jpg", huge_jpeg, "limit of 250,000,000 pixels"),
    "yaml aliases": (
        "data.yaml",
        lambda: (
            "a: &a [x, x]\n" + "".join(f"{new}: &{new} [{f'*{old},' * 10}]\n" for old, new in PAIRS)
        ),
        "limit",
    ),
    "yaml nesting": ("data.yaml", lambda: "names: " + "[" * 100_000, "limit"),
    "yaml size": ("data.yaml", lambda: "#" * (limits.YAML_BYTES + 1), "limit of 1 MiB"),
    "xml entities": ("a.xml", expanding_xml, "entit"),
    "xml file entity": (
        "a.xml",
        lambda: '<!DOCTYPE annotation [<!ENTITY x SYSTEM "a.jpg">]>' + voc_xml(voc_object("&x;")),
        "entit",
    ),
    "xml nesting": ("a.xml", lambda: "<annotation>" + "<a>" * 100_000, "depth"),
    "label size": ("a.xml", lambda: " " * (limits.SMALL_TEXT_BYTES + 1), "limit of 16 MiB"),
    "json nesting": ("train.json", lambda: '{"images": ' + "[" * 1_000_000, "nested too deeply"),
    "classes": (
        "classes.txt",
        lambda: "\n".join(map(json.dumps, range(limits.CLASSES + 1))),
        "10,000",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_input_past_a_limit_is_refused(python, case):
    name, content, message = CASES[case]
    write_image("set/a.jpg")
    write("set/a.xml", voc_xml())
    write(f"set/{name}", content())
    run = python("-c", CAPPED, "check", "--data", "set", check=False, OPENBLAS_NUM_THREADS="1")
    assert run.status == 2 and "Traceback" not in run.err
    assert name in run.err and message in run.err.lower().replace("mib", "MiB")
