"""Side-by-side timing against Ultralytics. docs/benchmarks.md has the commands and results."""
