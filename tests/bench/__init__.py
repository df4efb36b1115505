"""Benchmarks. `tests/bench/run` runs those in `cases/`; `python -m bench.failover` stands alone."""
