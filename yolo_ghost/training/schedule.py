"""How far along a run is, by steps or by the clock, and the learning rate that follows."""

import time

WARMUP = 0.04
HOLD = 0.3
FINAL_RATE = 0.01


class Schedule:
    """`progress` goes from 0 to 1, over `steps` steps or else until `deadline` (time.monotonic).

    By the clock, it advances by each step's share of the time that is left. So it ends on time
    whatever validation takes, and a resumed run goes on from where it was.
    """

    def __init__(
        self, steps: int | None, deadline: float | None, step: int = 0, progress: float = 0
    ) -> None:
        self.steps = steps
        self.deadline = deadline
        self.step = step
        self.progress = progress
        # Seconds kept free for what follows the last step.
        self.reserve = 0.0
        # The first step is not counted: it includes compiling and starting the workers.
        self._last: float | None = None

    @property
    def done(self) -> bool:
        return self.progress >= 1

    @property
    def ending(self) -> bool:
        """Whether a validation now would leave no time for the last one."""
        return self.deadline is not None and self.deadline - time.monotonic() < 2 * self.reserve

    def expected(self, step: int) -> float:
        """The progress at a step that a loader is preparing ahead of time."""
        return step / self.steps if self.steps else self.progress

    def advance(self) -> None:
        self.step += 1
        if self.deadline is None:
            assert self.steps is not None
            self.progress = self.step / self.steps
            return
        now = time.monotonic()
        taken, left = now - (self._last or now), self.deadline - self.reserve - now
        self._last = now
        self.progress = (
            1.0 if left <= 0 else self.progress + (1 - self.progress) * taken / (taken + left)
        )

    def rate(self) -> float:
        """The share of the peak learning rate: up, level, then straight down."""
        rising = max(self.progress / WARMUP, 0.05)
        falling = FINAL_RATE + (1 - FINAL_RATE) * (1 - self.progress) / (1 - HOLD)
        return min(rising, 1.0, falling)
