"""Control groups, as folders of the files that the kernel shows."""

import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from tests.support import write
from yolo_ghost.core import cgroups, concurrency
from yolo_ghost.core.concurrency import usable_cores, usable_memory
from yolo_ghost.core.errors import importing_extra
from yolo_ghost.inference.runtimes.choice import open_runtime

V1 = "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n0::/\n"
V2 = "0::/pod/box\n"


@pytest.fixture
def container(monkeypatch):
    """On a host with 64 cores and 9,000 bytes free."""
    monkeypatch.setattr(concurrency, "_visible_cores", lambda: 64)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=9000))
    monkeypatch.setattr(cgroups, "MOUNT", Path("mount"))
    monkeypatch.setattr(cgroups, "MEMBERSHIP", Path("membership"))

    def enter(membership, files):
        write("membership", membership)
        for name, content in files.items():
            write(f"mount/{name}", f"{content}\n")

    return enter


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        (V2, {"pod/box/cpu.max": "150000 100000"}, 2),
        (V2, {"pod/box/cpu.max": "max 100000", "pod/cpu.max": "300000 100000"}, 3),
        (V2, {"pod/box/cpu.max": "max 100000"}, 64),
        ("0::/\n", {"cpu.max": "10000 100000"}, 1),
        ("0::/\n", {"cpu.max": "9900000 100000"}, 64),
        (V1, {"cpu/cpu.cfs_quota_us": 200000, "cpu/cpu.cfs_period_us": 50000}, 4),
        (V1, {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
    ],
)
def test_cores(container, membership, files, cores):
    container(membership, files)
    assert usable_cores() == cores


@pytest.mark.parametrize(("limit", "free"), [(1000, 430), ("max", 9000), (2**63 - 4096, 9000)])
def test_memory_in_version_2(container, limit, free):
    stats = "shmem 50\nactive_file 10\ninactive_file 20"
    container(V2, {"pod/memory.max": limit, "pod/memory.current": 600, "pod/memory.stat": stats})
    assert usable_memory() == free


def test_memory_in_version_1(container):
    stats = "inactive_file 1\ntotal_inactive_file 20"
    files = {"limit_in_bytes": 1000, "usage_in_bytes": 600, "stat": stats}
    container(V1, {f"memory/memory.{name}": content for name, content in files.items()})
    assert usable_memory() == 420


@pytest.mark.usefixtures("container")
def test_a_system_without_control_groups():
    assert (usable_cores(), usable_memory()) == (64, 9000)


def test_torch_and_openvino_keep_to_the_quota(container, monkeypatch):
    container("0::/\n", {"cpu.max": "100000 100000"})
    monkeypatch.setattr(os, "environ", {"YOLO_GHOST_CACHE": os.environ["YOLO_GHOST_CACHE"]})
    with importing_extra():
        pass
    assert os.environ["OMP_NUM_THREADS"] == "1"
    runtime = open_runtime(None, "openvino")
    runtime([np.zeros((32, 32, 3), np.uint8)])
    (compiled,) = runtime._compiled.values()
    assert runtime.streams == compiled.get_property("INFERENCE_NUM_THREADS") == 1
