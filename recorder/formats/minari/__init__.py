"""Minari datasets: read from HDF5, Arrow or Parquet storage, and written as lossless HDF5."""

from recorder.formats.minari.layout import local_path
from recorder.formats.minari.reader import read
from recorder.formats.minari.writer import write

__all__ = ["local_path", "read", "write"]
