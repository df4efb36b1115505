"""One module a case. Its docstring is its heading, and `run(bench, folder)` checks the results and yields rows."""
