"""Microbenchmarks of the ops, each beside its fastest peers. Run `python -m benchmarks.ops --help`."""
