"""Only rank 0 calls `evaluate`. The other rank ends once rank 0 has said what it waits for."""

import sys
import time
from pathlib import Path

from kerasish.backend import meetings
from tests.training.several.scenarios import RANK, compiled, data, trained

if __name__ == "__main__":
    model, said = compiled(), Path("said")
    trained(model, epochs=1)
    if RANK:
        while not (said.exists() and said.read_text()):
            time.sleep(0.05)
    else:
        meetings.PATIENCE_SECONDS = 0.1
        with said.open("w", buffering=1) as sys.stderr:
            try:
                model.evaluate(*data())
            finally:
                sys.stderr = sys.__stderr__
