"""Which predictions learn which object. Shapes never depend on values, so a GPU never waits."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from yolo_ghost.data.anchors import REACH

SUMMED_IOUS = 10


class CandidateCells(NamedTuple):
    """For each object, level, anchor and cell near its centre."""

    cells: Tensor
    allowed: Tensor


def candidate_cells(
    xyxy: Tensor, anchors: Tensor, strides: Tensor, grids: Tensor, neighbours: bool
) -> CandidateCells:
    """The centre cell, and with `neighbours` the nearer one beside it and above or below it.

    An anchor is allowed if it can reach the object's shape, or is the nearest to it.
    """
    centres = (xyxy[:, None, :2] + xyxy[:, None, 2:]) / 2 / strides[:, None]
    own = torch.minimum(centres.floor(), grids - 1)
    cells = own[:, :, None]
    if neighbours:
        step = torch.where(centres - own < 0.5, -1.0, 1.0)
        cells = torch.cat([cells, cells + torch.diag_embed(step)], 2)
    inside = ((cells >= 0) & (cells < grids[:, None])).all(-1)
    mismatch = ((xyxy[:, 2:] - xyxy[:, :2])[:, None, None] / anchors).log().abs().amax(-1)
    suited = (mismatch < math.log(REACH)) | (mismatch == mismatch.amin((1, 2), keepdim=True))
    cells = torch.minimum(cells.clamp(min=0), grids[:, None] - 1).long()
    for_each_anchor = cells[:, :, None].expand(-1, -1, anchors.shape[1], -1, -1)
    return CandidateCells(for_each_anchor, suited[..., None] & inside[:, :, None])


def simota(iou: Tensor, logits: Tensor, classes: Tensor, allowed: Tensor) -> tuple[Tensor, Tensor]:
    """Each object takes its k cheapest candidates, and k grows as they overlap it better.

    `logits` are objectness, then the classes. Returns the choice and the costs.
    """
    scores = (logits[..., :1].sigmoid() * logits[..., 1:].sigmoid()).sqrt().clamp(1e-6, 1 - 1e-6)
    class_cost = -torch.where(classes, scores, 1 - scores).log().sum(-1)
    cost = (class_cost - 3 * (iou + 1e-8).log()).masked_fill(~allowed, math.inf)
    best_ious = (iou * allowed).topk(min(SUMMED_IOUS, iou.shape[1])).values
    wanted = best_ious.sum(1, keepdim=True).floor().clamp(min=1)
    return allowed & (cost.argsort(stable=True).argsort() < wanted), cost


def uncontested(chosen: Tensor, cost: Tensor, slots: Tensor, slot_count: int) -> Tensor:
    """A prediction that several objects chose goes to the one for which it is cheapest."""
    cost = cost.masked_fill(~chosen, math.inf).flatten()
    # MPS has no scatter_reduce for int64.
    rank = cost.argsort(stable=True).argsort().float()
    best = rank.new_full((slot_count,), len(rank)).scatter_reduce_(0, slots.flatten(), rank, "amin")
    return chosen & (best[slots] == rank.view_as(slots))
