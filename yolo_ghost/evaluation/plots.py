"""Charts of a training run and of an evaluation."""

import io
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties

from yolo_ghost.core.outputs import TRAINING_CHART, Output
from yolo_ghost.core.storage import write_outputs
from yolo_ghost.evaluation.metrics.confusion import BACKGROUND
from yolo_ghost.evaluation.metrics.voc import Curve
from yolo_ghost.media.fonts import font_file

MOST_CURVES = 20
MOST_MATRIX_CLASSES = 40


def _png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=110)
    return content.getvalue()


def _as_plain_text(texts: Sequence[Any]) -> None:
    """Class names may be in any script, and a `$` in one is no formula."""
    for text in texts:
        font = FontProperties(fname=font_file(text.get_text()), size=9)
        text.set(parse_math=False, fontproperties=font)


def plot_history(rows: Sequence[Mapping[str, Any]], path: Path) -> None:
    figure = Figure((12, 3.8), layout="constrained")
    panels = {
        "Loss": ("box_loss", "objectness_loss", "class_loss"),
        "Validation": ("AP50", "AP"),
        "Learning rate": ("learning_rate",),
    }
    for index, (title, columns) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, 3, index, title=title, xlabel="epoch")
        for column in columns:
            points = [(row["epoch"], row[column]) for row in rows if row[column] is not None]
            axes.plot(*zip(*points, strict=True), marker=".", label=column)
        axes.set_ylim(bottom=0)
        axes.grid(alpha=0.3)
        axes.legend()
    write_outputs({Output(path, TRAINING_CHART): _png(figure)})


def plot_curves(curves: Mapping[int, Curve], names: Sequence[str]) -> bytes:
    figure = Figure((8.5, 5.5), layout="constrained")
    axes = figure.add_subplot(title="Precision and recall at IoU 0.5")
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    levels = np.linspace(0, 1, 201)
    heights = {label: curve.interpolated(levels) for label, curve in curves.items()}
    commonest = sorted(curves, key=lambda label: -curves[label].objects)[:MOST_CURVES]
    lines = [
        axes.plot(levels, heights[label], "-" if index < 10 else "--", linewidth=1)[0]
        for index, label in enumerate(commonest)
    ]
    lines += axes.plot(levels, np.mean(list(heights.values()), 0), "k", linewidth=2.5)
    captions = [f"{curves[label].all_point:.3f} {names[label][:30]}" for label in commonest]
    captions.append(f"{np.mean([curve.all_point for curve in curves.values()]):.3f} all classes")
    legend = figure.legend(lines, captions, loc="outside right upper", title="all-point AP")
    _as_plain_text(legend.get_texts())
    axes.grid(alpha=0.3)
    return _png(figure)


def plot_confusions(counts: Counter[tuple[int, int]], names: Sequence[str], conf: float) -> bytes:
    involved: Counter[int] = Counter()
    for pair, count in counts.items():
        involved.update(dict.fromkeys(set(pair) - {BACKGROUND}, count))
    labels = [*sorted(label for label, _ in involved.most_common(MOST_MATRIX_CLASSES)), BACKGROUND]
    matrix = np.array([[counts[true, predicted] for predicted in labels] for true in labels])
    shares = matrix / np.maximum(matrix.sum(1, keepdims=True), 1)
    side = 3.5 + 0.32 * len(labels)
    figure = Figure((side, side), layout="constrained")
    title = f"Confusion at confidence {conf:g}"
    axes = figure.add_subplot(title=title, xlabel="predicted", ylabel="true")
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    captions = [*(names[label][:30] for label in labels[:-1]), "(background)"]
    axes.set_xticks(range(len(labels)), captions, rotation=90)
    axes.set_yticks(range(len(labels)), captions)
    _as_plain_text(axes.get_xticklabels() + axes.get_yticklabels())
    for row, column in zip(*matrix.nonzero(), strict=True):
        ink = "white" if shares[row, column] > 0.5 else "black"
        caption = str(matrix[row, column])
        axes.text(column, row, caption, ha="center", va="center", size=8, color=ink)
    return _png(figure)
