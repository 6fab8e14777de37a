"""The consumers that take a tensor and give one back."""

import numpy as np
from environments import RUNNERS, python_of, run


def run_model(runtime, model, feeds, folder, check=True):
    """`feeds` is [runs, batch, ...]. The first output goes to output.npy."""
    np.save(folder / "feeds.npy", feeds)
    runner = RUNNERS / f"on_{runtime.partition('-')[0]}.py"
    return run(python_of(runtime), runner, model, "feeds.npy", "output.npy", cwd=folder, check=check)
