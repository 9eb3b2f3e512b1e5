"""The command line: a thin layer over the actions and the views."""

import atexit
import gc

# Imports create many objects but no garbage. Collecting less often saves a tenth of a short command.
gc.set_threshold(50_000)
atexit.register(gc.freeze)
