"""Timings beside the peers. Run `make bench`; docs/benchmarks.md gives the method."""
