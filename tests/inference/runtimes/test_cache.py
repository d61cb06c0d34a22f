import os
import subprocess
import sys

import numpy as np
import pytest

from tests.support import PORTRAIT, ROOT, json_lines, write
from yolo_ghost import Detector, InputError
from yolo_ghost.core import cache
from yolo_ghost.core.cache import cached, source_digest
from yolo_ghost.core.storage import bundled_model
from yolo_ghost.inference.runtimes.choice import open_runtime
from yolo_ghost.inference.runtimes.graph import open_graph

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")


@pytest.fixture
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("YOLO_GHOST_CACHE", str(tmp_path / "cache"))
    assert cached("key", lambda: b"old") == b"old" == cached("key", lambda: b"new")
    (made,) = (tmp_path / "cache").iterdir()
    return made


def test_a_broken_entry_is_made_again(folder):
    write(folder / "key", (folder / "key").read_bytes()[:-1])
    assert cached("key", lambda: b"new") == b"new" == cached("key", lambda: b"newer")


def test_an_entry_does_not_answer_under_another_name(folder):
    (folder / "key").rename(folder / "other")
    assert cached("other", lambda: b"new") == b"new"


def test_an_unwritable_cache_is_done_without(monkeypatch):
    monkeypatch.setenv("YOLO_GHOST_CACHE", str(write("a file", "") / "cache"))
    assert len(Detector(runtime="openvino", size=64)(PORTRAIT, conf=0))


@posix
@pytest.mark.parametrize("mode", [0o770, 0o707])
def test_nothing_is_loaded_from_a_folder_that_others_may_write(folder, mode, caplog):
    folder.chmod(mode)
    assert cached("key", lambda: b"new") == b"new"
    assert f"{folder} is open to other users" in caplog.text


@posix
def test_nothing_is_loaded_from_a_folder_that_another_user_made(folder, monkeypatch):
    other = os.geteuid() + 1
    folder.rename(folder.with_name(f"models-{other}"))
    monkeypatch.setattr(os, "geteuid", lambda: other)
    assert cached("key", lambda: b"new") == b"new"


@posix
def test_nothing_is_loaded_through_a_link(folder):
    folder.symlink_to(folder.rename(folder.with_name("elsewhere")))
    assert cached("key", lambda: b"new") == b"new"


@posix
def test_a_shared_cache_holds_a_private_folder_for_each_user(folder):
    folder.parent.chmod(0o777)
    assert folder.stat().st_mode & 0o777 == 0o700
    assert cached("key", lambda: b"new") == b"old"


def test_the_digest_of_a_missing_folder_is_an_error():
    with pytest.raises(LookupError, match="'moved'"):
        source_digest("models", "moved")


def test_a_model_replaced_after_it_was_hashed_is_not_the_one_converted(folder):
    path = write("best.safetensors", bundled_model().read_bytes())
    graph = open_graph(path)
    write(path, "the next epoch's")
    assert b"person" in graph.load()[0]
    with pytest.raises(InputError, match=r"^best\.safetensors: not a safetensors file"):
        open_graph(path).load()


def test_a_blob_that_openvino_refuses_is_compiled_again(folder):
    def run():
        return open_runtime(None, "openvino")([np.zeros((32, 32, 3), np.uint8)])[0]

    expected = run()
    (blob,) = folder.glob("*.blob")
    cache.write_entry(blob.name, b"for another CPU")
    assert all(map(np.array_equal, run(), expected, strict=True))
    assert cache.read_entry(blob.name) != b"for another CPU"


def test_two_processes_share_a_cold_cache(shapes, tmp_path):
    command = [
        sys.executable,
        ROOT / "predict.py",
        shapes / "images/val/val0.jpg",
        "--no-draw",
        "--json",
        "-",
        "--conf",
        "0",
        "--runtime",
        "openvino",
    ]
    environment = os.environ | {"YOLO_GHOST_CACHE": str(tmp_path / "cold")}
    processes = [
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
        for _ in range(2)
    ]
    first, second = (json_lines(process.communicate(timeout=120)[0]) for process in processes)
    assert first == second and first[0]["detections"]
