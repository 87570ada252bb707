"""Looking at a dataset, and finding out whether to trust it."""
