"""Proofs of what the store promises under faults. `python -m tests.faults` runs them in full."""
