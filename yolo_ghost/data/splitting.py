"""Setting validation images aside where a data set has no val split."""

import hashlib
import os
from collections.abc import Sequence

from yolo_ghost.core.errors import InputError
from yolo_ghost.core.structures import Record

HELD_OUT_SHARE = 0.1


def hold_out(records: Sequence[Record], source: object) -> tuple[list[Record], list[Record]]:
    """Set a tenth aside by a hash of each name, so that adding files moves none of the others."""

    def draw(record: Record) -> float:
        # Roboflow's augmented copies of a photo share what comes before `.rf.`.
        name = os.path.basename(record.path).partition(".rf.")[0]
        return int.from_bytes(hashlib.sha256(os.fsencode(name)).digest()[:4], "big") / 2**32

    draws = [draw(record) for record in records]
    labelled = sorted(
        {
            value
            for value, record in zip(draws, records, strict=True)
            if record.annotations.counted.any()
        }
    )
    if len(labelled) < 2:
        raise InputError(f"{source}: with no val split, it takes at least two labelled images")
    limit = min(max(HELD_OUT_SHARE, labelled[0]), labelled[-2])
    pairs = list(zip(records, draws, strict=True))
    return [record for record, value in pairs if value > limit], [
        record for record, value in pairs if value <= limit
    ]
