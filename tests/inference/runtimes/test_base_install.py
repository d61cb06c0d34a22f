"""What `pip install .` can do, and what the project says that it needs."""

import json
import tomllib
import warnings
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.inference.runtimes.comparing import HAS_NATIVE
from tests.support import PORTRAIT, ROOT, write
from yolo_ghost import InputError
from yolo_ghost.core.errors import EXTRAS
from yolo_ghost.core.storage import bundled_model
from yolo_ghost.inference.runtimes.choice import model_file

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
WITHOUT_EXTRAS = """
import json, sys
from yolo_ghost.core.errors import EXTRAS, InputError
sys.modules.update(dict.fromkeys(EXTRAS))
from yolo_ghost import Detector
for model, runtime in json.loads(sys.argv[2]):
    try:
        detector = Detector(model, runtime)
        found = detector(sys.argv[1])
        print(detector.runtime.name, *{found.names[label] for label in found.labels} & {"person"})
    except InputError as error:
        print(error)
"""


def test_without_the_extras(python):
    for name in ("run/best.safetensors", "run/last.safetensors", "export.xml", "export.bin"):
        write(name, "never parsed")
    write("run/best.onnx", bundled_model().with_suffix(".onnx").read_bytes())
    models = [None, "run", "run/best.safetensors", "run/last.safetensors", "export.xml"]
    calls = [(model, "auto") for model in models] + [(None, "openvino"), (None, "torch")]
    lines = python("-c", WITHOUT_EXTRAS, PORTRAIT, json.dumps(calls)).out.splitlines()
    bundled, folder, best, last, xml, openvino, torch = lines
    assert bundled == folder == f"{'native' if HAS_NATIVE else 'onnxruntime'} person"
    assert f"give {Path('run/best.onnx')} instead" in best and '".[train]"' in best
    assert f"yolo-ghost export --model {Path('run/last.safetensors')} --format onnx" in last
    assert '".[openvino]"' in xml and '".[openvino]"' in openvino and '".[train]"' in torch


def test_a_runs_folder_is_one_model():
    for name in ("best.safetensors", "best.onnx", "last.safetensors"):
        write(f"run/{name}", "")
    assert model_file("run") == Path("run/best.safetensors")
    write("run/other.onnx", "")
    with pytest.raises(InputError, match="holds 2 models"):
        model_file("run")


def requirements(lines):
    parsed = (Requirement(line) for line in lines if line[:1].isalpha())
    return {canonicalize_name(item.name): item.specifier for item in parsed}


def test_every_dependency_has_a_lower_bound_and_a_pin_within_its_bounds():
    pins = requirements((ROOT / "requirements.txt").read_text().splitlines())
    extras = PROJECT["optional-dependencies"]
    needed = requirements(PROJECT["dependencies"] + extras["openvino"] + extras["train"])
    del needed[PROJECT["name"]]
    assert all(">=" in str(bounds) for bounds in needed.values())
    for name, bounds in (needed | requirements(extras["dev"])).items():
        (pin,) = pins[name]
        assert pin.operator == "==" and pin.version in bounds, name


def test_each_missing_library_is_in_the_extra_that_its_message_names():
    for library, extra in EXTRAS.items():
        assert canonicalize_name(library) in requirements(PROJECT["optional-dependencies"][extra])


@pytest.mark.parametrize("category", [DeprecationWarning, FutureWarning, UserWarning])
def test_a_deprecation_in_our_code_fails_the_tests(category):
    with pytest.raises(category):
        warnings.warn_explicit("This is deprecated", category, "a.py", 1, "yolo_ghost.media.video")
