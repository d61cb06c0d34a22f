import pytest
import torch

import yolo_ghost
from yolo_ghost.models.weights.file import load_network
from yolo_ghost.training.distributed import DistributedContext
from yolo_ghost.training.loss import Targets
from yolo_ghost.training.recipe import Recipe
from yolo_ghost.training.trainer import Trainer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("cfg", ["ghostnet", "g-ghostnet"])
def test_training_learns_and_half_precision_agrees_with_the_cpu(shapes, cfg):
    result = yolo_ghost.train(
        shapes, cfg=cfg, init="scratch", size=128, epochs=60, batch=8, device="cuda"
    )
    assert result.ap50 > 0.85
    on_cpu, on_gpu = (
        yolo_ghost.evaluate(shapes, model=result.best, runtime="torch", device=d).ap
        for d in ("cpu", "cuda")
    )
    assert on_gpu == pytest.approx(on_cpu, abs=0.01)


def test_a_step_never_waits_for_the_gpu(trained):
    trainer = Trainer(
        load_network(trained.best), Recipe(), DistributedContext(torch.device("cuda"))
    )
    pixels = torch.zeros(2, 128, 128, 3, dtype=torch.uint8).pin_memory()
    columns = torch.tensor([1]), torch.tensor([[9.0, 9, 60, 60]]), torch.tensor([0])
    targets = Targets(*(column.pin_memory() for column in columns))
    trainer.step(pixels, targets, 0, 1, False)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = trainer.step(pixels, targets, 1, 1, False)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses.isfinite().all()
