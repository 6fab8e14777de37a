"""Loaded by every process of the test cluster: kills a worker as it opens a marked picture, so always mid-task.

PICTURE.kills holds how many more times that happens. PICTURE.killed collects the process ids.
"""

import os
import signal
import sys
from pathlib import Path


def _on_event(event, arguments):
    if event != "open" or not str(arguments[0]).endswith(".jpg"):
        return
    kills = Path(f"{arguments[0]}.kills")
    if kills.exists() and (left := int(kills.read_text())):
        kills.write_text(str(left - 1))
        with Path(f"{arguments[0]}.killed").open("a") as log:
            log.write(f"{os.getpid()}\n")
        os.kill(os.getpid(), signal.SIGKILL)


sys.addaudithook(_on_event)
