"""What the end-to-end tests and the benchmarks share: real servers, processes and tables."""
