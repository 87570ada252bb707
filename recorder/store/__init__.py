"""Bytes on disk: journal, shards, catalog and the writers that keep them."""
