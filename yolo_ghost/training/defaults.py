"""The settings that a recipe leaves open, chosen by the data set and the initial weights."""

import math
from typing import Any

from yolo_ghost.training.batches import HARDENED
from yolo_ghost.training.distributed import DistributedContext
from yolo_ghost.training.initial_weights import InitialWeights
from yolo_ghost.training.recipe import Recipe

LEAST_STEPS = 500
MANY_IMAGES = 2000


def resolve_defaults(
    recipe: Recipe, initial: InitialWeights, images: int, ranks: DistributedContext
) -> Recipe:
    usual_batch = (8 if ranks.device.type == "cpu" else 16) * (2 if images >= MANY_IMAGES else 1)
    batch = min(recipe.batch or usual_batch, max(2, math.ceil(images / ranks.world_size)))
    steps_an_epoch = math.ceil(images / (batch * ranks.world_size))
    overfits = bool(initial.state) and images < MANY_IMAGES
    left_open = not recipe.augment.model_fields_set & set(HARDENED)
    chosen = {
        "init": "bundled" if initial.state else "scratch",
        "epochs": max(60 if initial.state else 150, math.ceil(LEAST_STEPS / steps_an_epoch)),
        "freeze": 0.2 if initial.state else 0.0,
        "frozen_stages": 1 if initial.state else 0,
        "backbone_rate": 0.3 if initial.state else 1.0,
        "hardening": 0.5 if overfits and left_open else 0.0,
    }
    filled: dict[str, Any] = {
        key: value for key, value in chosen.items() if getattr(recipe, key) is None
    }
    if "model" not in recipe.model_fields_set:
        filled["model"] = initial.spec.architecture
    return recipe.model_copy(update=filled | {"batch": batch})
