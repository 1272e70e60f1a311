"""A bar on a terminal; a line every so often in a log."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from convert.training.loop import Step

LINES = 20
LOSS_SMOOTHING = 0.98


@contextmanager
def show_progress(budget: int, title: str, unit: str = "planes") -> Iterator[Callable[[Step, float], None]]:
    total = weight = 0.0

    def on_step(step: Step, loss: float) -> None:
        nonlocal total, weight
        total, weight = LOSS_SMOOTHING * total + loss, LOSS_SMOOTHING * weight + 1
        before = round(step.done * budget)
        after = before + step.size
        state = f"loss {total / weight:.3f}" + (", backbone frozen" if step.frozen else "")
        if not bar.disable:
            bar.set_postfix_str(state, refresh=False)
            bar.update(after - bar.n)
        elif after * LINES // budget > before * LINES // budget:
            print(f"{title}: {after} of {budget} {unit}, {state}", file=sys.stderr, flush=True)

    with tqdm(desc=title, total=budget, unit=f" {unit}", disable=None) as bar:
        yield on_step
