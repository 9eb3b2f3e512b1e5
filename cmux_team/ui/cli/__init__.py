"""The command line: a thin front over the operations."""

import atexit
import gc

# Imports make many objects and no garbage. Looking for it anyway is a tenth of a short command's time.
gc.set_threshold(50_000)
atexit.register(gc.freeze)
