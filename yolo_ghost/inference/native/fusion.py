"""Rewrites of a plan that give the same results with fewer passes over memory."""

import numpy as np

from yolo_ghost.core.spec import OUTPUTS
from yolo_ghost.inference.native.plan import POOLED, Map, Plan, Step


def _maker(steps: list[Step], x: Map) -> Step | None:
    return next((step for step in steps if step.out is x), None)


def _private_maker(steps: list[Step], x: Map) -> Step | None:
    """The step that makes a map, if the map stands alone and is read only once."""
    reads = sum(read.root is x for step in steps for read in step.reads)
    return _maker(steps, x) if reads == 1 and not x.exposed else None


def _fuse_gate(steps: list[Step], step: Step) -> None:
    copy = _private_maker(steps, step.source)
    if copy and copy.kind == "copy" and copy.operators == ["Mul"]:
        gate = copy.tail[0][1]
        maker = _maker(steps, gate.root) if isinstance(gate, Map) else None
        if maker and gate.stride == POOLED and maker.operators[-1:] == ["HardSigmoid"]:
            step.sources, step.gates, step.unsigned = copy.sources, [gate], copy.unsigned
            steps.remove(copy)


def _fuse_halves(steps: list[Step], step: Step) -> None:
    """A convolution of one half of a Ghost module, added to one of the other, is one of both."""
    if step.operators[:1] != ["Add"] or not isinstance(term := step.tail[0][1], Map):
        return
    first = _private_maker(steps, term)
    if not first or first.kind != "pointwise" or first.tail or term.stride != step.out.stride:
        return
    if bool(first.gates) == bool(step.gates):
        step.weight = np.concatenate([first.weight, step.weight], 1)
        step.bias = np.array([first.bias, step.bias]).sum(0)
        step.sources, step.gates = first.sources + step.sources, first.gates + step.gates
        step.unsigned &= first.unsigned
        del step.tail[0]
        steps.remove(first)


def _halves(x: Map) -> tuple[Map, Map]:
    half = x.channels // 2
    return Map(half, x.stride, x), Map(half, x.stride, x, half)


def _fuse_residual(steps: list[Step], cheap: Step) -> None:
    """A Ghost module's depthwise pass adds the residual or the shortcut to both halves."""
    primary, whole = cheap.source, cheap.out.root
    places = [(x.parent, x.offset, 2 * x.channels) for x in (primary, cheap.out)]
    if places != [(whole, start, whole.channels) for start in (0, primary.channels)]:
        return
    users = [step for step in steps for x in step.reads if x.root is whole and step is not cheap]
    if len(users) != 1 or not _maker(steps, primary) or users[0].operators[-1:] != ["Add"]:
        return
    (adder,) = users
    total, term, place = adder.out, adder.tail[-1][1], steps.index(adder)
    if not isinstance(term, Map) or term.exposed or total.exposed or term.stride != total.stride:
        return
    if term is whole:
        adder.out = residual = Map(total.channels, total.stride)
        del adder.tail[-1]
        steps.insert(place + 1, cheap)
    elif adder.kind == "copy" and adder.source is whole and len(adder.tail) == 1:
        residual, steps[place] = term, cheap
    else:
        return
    steps.remove(cheap)
    primary.parent = None
    (first, cheap.out), terms = _halves(total), _halves(residual)
    cheap.rider = Step("copy", [primary], first, tail=[("Add", terms[0])])
    cheap.tail.append(("Add", terms[1]))


def _leading_to(steps: list[Step], maps: list[Map]) -> set[Step]:
    needed, found = {x.root for x in maps}, set()
    for step in reversed(steps):
        if step.out.root in needed:
            found.add(step)
            needed.update(x.root for x in step.reads)
    return found


def _skip_empty_cells(plan: Plan) -> None:
    """Objectness comes first. Boxes and classes are needed only where it passes."""
    objectness = {level.stride: level for level in plan.outputs[OUTPUTS[1]]}
    dense = _leading_to(plan.steps, list(objectness.values()))
    plan.steps.sort(key=lambda step: step not in dense)
    rest = plan.steps[len(dense) :]
    if all(
        step.kind in ("pointwise", "copy", "x", "y") and step.out.stride in objectness
        for step in rest
    ):
        for step in rest:
            step.objectness = objectness[step.out.stride]


def fuse(plan: Plan) -> None:
    rewrites = ("pointwise", _fuse_gate), ("pointwise", _fuse_halves), ("depthwise", _fuse_residual)
    for kind, rewrite in rewrites:
        for step in [step for step in plan.steps if step.kind == kind]:
            rewrite(plan.steps, step)
    _skip_empty_cells(plan)
