"""A data set's problems and origins, in few lines."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from yolo_ghost.data.samples import Problem

EXAMPLES = 3
# What differs between problems of one kind: quoted names, paths, file names and numbers.
_PARTICULARS = re.compile(r"""'[^']*'|"[^"]*"|(?<!\S)\S*[/\\.]\w\S*|\d+""")


def grouped(problems: Iterable[Problem]) -> list[list[Problem]]:
    groups = defaultdict(list)
    for problem in problems:
        groups[problem.severity, _PARTICULARS.sub("", problem.message)].append(problem)
    return list(groups.values())


def group_lines(group: Sequence[Problem]) -> list[str]:
    """Some examples and a count. An image that is lost is worth more lines than a repair."""
    ending, most = ("; left out", 20) if group[0].severity == "skipped" else ("", EXAMPLES)
    shown = group if len(group) <= most + 1 else group[:most]
    lines = [f"{problem}{ending}" for problem in shown]
    if more := len(group) - len(shown):
        lines.append(f"  and {more} more like it, {len(group)} in all; `check --json` lists each")
    return lines


def problem_lines(problems: Iterable[Problem]) -> list[str]:
    return [line for group in grouped(problems) for line in group_lines(group)]


def _some(paths: Sequence[str], folder: str) -> str:
    shown = (path.removeprefix(folder + os.sep) for path in paths[:EXAMPLES])
    more = f" and {len(paths) - EXAMPLES} more" if len(paths) > EXAMPLES else ""
    return ", ".join(shown) + more


def origin_lines(
    origins: Mapping[str, Sequence[str]], ignored: Mapping[str, str], folder: str
) -> list[str]:
    """Paths within the data set's folder are relative to it."""
    lines = [
        f"{topic} from {_some(paths, folder) or 'the labels'}" for topic, paths in origins.items()
    ]
    by_reason = defaultdict(list)
    for path, reason in ignored.items():
        by_reason[reason].append(path)
    return lines + [
        f"not needed ({why}): {_some(paths, folder)}" for why, paths in by_reason.items()
    ]
