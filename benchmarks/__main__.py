"""Runs the named benchmarks, or all of them, and prints a table for each."""

import subprocess
import sys

BENCHMARKS = (
    *("sweep", "search", "estimators", "predict", "command", "scale", "serial", "workers"),
    *("accuracy", "uncertainty", "column_types", "splits"),
)

options = [word for word in sys.argv[1:] if word.startswith("--")]
for name in [word for word in sys.argv[1:] if word not in options] or BENCHMARKS:
    print(f"\n## {name}\n", flush=True)
    # A process each, so that no peer's threads or patches affect the next.
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *options], check=True)
