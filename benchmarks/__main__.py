"""Prints one table: `python -m benchmarks [NAME ...]`. Each baseline is measured in the same run."""

import sys
from importlib import import_module

# `jobs` runs only when it is named: see "What is tested" in docs/kubernetes.md.
NAMES = (
    "latency",
    "load",
    "commands",
    "waves",
    "waste",
    "repository",
    "secrets",
    "speculation",
    "attempts",
    "traces",
    "dashboard",
    "web",
    "knowledge",
    "backlog",
    "tokens",
)

print("| Measure | Result | Baseline | Target |\n|---|---|---|---|")
for name in sys.argv[1:] or NAMES:
    for row in import_module(f"benchmarks.{name}").measure():
        print(f"| {' | '.join(row)} |", flush=True)
