"""Side-by-side benchmarks of recorder and its peers. Run `python -m benchmarks --help`."""
