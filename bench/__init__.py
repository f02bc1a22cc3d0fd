"""Benchmarks and answer checks: Staddle beside its peers, on the same data, cores and memory.

Start it with `./run bench`, which installs what it needs. The workloads are derived from
TPC-H and TPC-DS; the figures are not official TPC results.
"""
