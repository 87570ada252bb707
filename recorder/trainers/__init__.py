"""Adapters that feed a dataset to a training library. Each library is an optional extra."""
