"""What shows a run's progress, and the callback that can stop it."""

import io
import re
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from tqdm import tqdm

import yolo_ghost
from tests.support import QUICK
from yolo_ghost.media.drawing import class_colour
from yolo_ghost.media.images import read_image
from yolo_ghost.media.signature import is_signed
from yolo_ghost.models.weights.file import read_state
from yolo_ghost.training import loop, tensorboard_log
from yolo_ghost.training.batch_picture import batch_picture
from yolo_ghost.training.batches import Batch
from yolo_ghost.training.epochs import EpochLoop
from yolo_ghost.training.loss import Targets

SHORT = QUICK | {
    "size": 32,
    "epochs": 4,
    "batch": 5,
    "set": {"model.width": 0.25, "kernels": False},
}


def test_a_run_that_its_callback_stops_or_breaks_resumes_to_the_same_weights(few):
    seen = []
    # A count, as `file.write` returns, stops nothing.
    whole = yolo_ghost.train(few, out="whole", on_epoch=lambda row: seen.append(row) or 7, **SHORT)
    assert [row.epoch for row in seen] == [1, 2, 3, 4] and not whole.stopped
    assert (None, whole.ap) == (seen[0].AP, seen[-1].AP)

    first = yolo_ghost.train(few, out="run", on_epoch=lambda _: np.True_, **SHORT)
    assert (first.stopped, first.epochs, first.best_epoch) == (True, 1, 1)
    assert first.onnx.exists() and read_image("run/batch.jpg").width > 4 * 32
    assert is_signed(Path("run/batch.jpg"))
    with pytest.raises(ZeroDivisionError):
        yolo_ghost.train(out="run", resume=True, on_epoch=lambda _: 1 / 0)
    assert not first.onnx.exists()
    seen.clear()
    last = yolo_ghost.train(out="run", resume=True, on_epoch=seen.append)
    assert [row.epoch for row in seen] == [3, 4] and not last.stopped
    torch.testing.assert_close(read_state(last.last), read_state(whole.last), rtol=0, atol=0)


def test_the_bar_and_tensorboard_show_the_rows_without_a_read_at_each_step(few, monkeypatch):
    shown, rows, writer = io.StringIO(), [], Mock()
    monkeypatch.setattr(loop, "progress_bar", lambda _: tqdm(total=1.0, file=shown, mininterval=0))
    monkeypatch.setattr(loop, "STATUS_SECONDS", 3600)
    monkeypatch.setattr("yolo_ghost.training.epochs.LEAST_BETWEEN_VALIDATIONS", 0)
    monkeypatch.setattr(tensorboard_log, "find_spec", lambda _: True)
    monkeypatch.setitem(
        sys.modules, "torch.utils.tensorboard", SimpleNamespace(SummaryWriter=writer)
    )
    status, loops = EpochLoop.status, []
    monkeypatch.setattr(EpochLoop, "status", lambda self: loops.append(self) or status(self))
    yolo_ghost.train(few, out="run", on_epoch=rows.append, **SHORT)

    assert len(loops) == 1 and re.search(r"epoch 1, loss \d\.\d{3}:", shown.getvalue())
    assert status(loops[0]).endswith(
        f"loss {rows[3].loss:.3f}, AP {rows[3].AP:.3f}, AP50 {rows[3].AP50:.3f}"
    )
    writer.assert_called_once_with(str(Path("run/tensorboard")), purge_step=1)
    scalars = [call.args for call in writer.return_value.add_scalar.call_args_list]
    assert [x[1:] for x in scalars if x[0] == "loss/total"] == [(x.loss, x.epoch) for x in rows]
    assert [x[1:] for x in scalars if x[0] == "val/AP"] == [(x.AP, x.epoch) for x in rows[2:]]
    writer.return_value.close.assert_called_once()


def test_the_picture_has_each_box_on_its_own_image():
    targets = Targets(torch.tensor([1]), torch.tensor([[20.0, 40, 100, 110]]), torch.tensor([1]))
    batch = Batch(torch.zeros(2, 128, 128, 3, dtype=torch.uint8), targets, [], False)
    sheet = read_image(batch_picture(batch, ["a", "b"])).pixels
    rows, columns = np.nonzero(np.abs(sheet - np.array(class_colour(1))).max(2) < 60)
    # A cell is 134 wide, with margins of 3.
    assert (columns.min(), columns.max()) == pytest.approx((137 + 20, 137 + 100), abs=3)
    assert rows.max() == pytest.approx(len(sheet) - 128 + 110, abs=3)


def test_load_network_gives_a_module_that_learns_and_its_stage_maps():
    network = yolo_ghost.load_network("coco")
    assert len(network.spec.names) == 80 and not network.training
    pixels = torch.rand(2, 64, 96, 3) * 255
    maps = network.backbone(network.normalise(pixels))[1:]
    assert [x.shape[1:] for x in maps] == [(40, 8, 12), (112, 4, 6), (160, 2, 3)]
    sum(head.sum() for head in network.train()(pixels)).backward()
    assert all(parameter.grad is not None for parameter in network.parameters())
