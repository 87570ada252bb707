"""Reading a dataset back: episodes, views and batches."""
