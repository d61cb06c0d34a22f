"""Two processes on loopback."""

from pathlib import Path

import pytest
import torch

import yolo_ghost
from yolo_ghost.data.synthetic import write_shapes

MEMBER = Path(__file__).with_name("one_rank.py")
TWO = (
    "-m",
    "torch.distributed.run",
    "--nproc-per-node=2",
    "--rdzv-backend=c10d",
    "--rdzv-endpoint=127.0.0.1:0",
    "--local-addr=127.0.0.1",
)


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def test_two_processes_give_the_gradients_of_one_with_the_doubled_batch(python, shapes, trained):
    python(MEMBER, "gradients", shapes, trained.best)
    python(*TWO, MEMBER, "gradients", shapes, trained.best)
    one, two = torch.load("gradients1.pt"), torch.load("gradients2.pt")
    assert one.norm() > 0.1 and (one - two).norm() < 1e-4 * one.norm()


def test_a_resumed_run_scores_each_validation_image_once(python, trained, tmp_path):
    data = write_shapes(tmp_path / "data", train=16, val=7)
    python(*TWO, MEMBER, "train", data, trained.best, "stop")
    python(*TWO, MEMBER, "train", data, trained.best)
    assert sorted(Path("validated.txt").read_text().split()) == sorted(
        map(str, data.glob("images/val/*"))
    )
    rows = [line.split(",") for line in Path("run/metrics.csv").read_text().splitlines()[1:]]
    assert [row[:2] for row in rows] == [["1", "16"], ["2", "16"]]
    assert yolo_ghost.evaluate(data, model="run", runtime="torch").ap == pytest.approx(
        float(rows[-1][-2]), abs=1e-3
    )
