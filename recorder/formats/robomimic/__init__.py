"""robomimic's HDF5 file of demos, and Isaac Lab's variant of it."""

from recorder.formats.robomimic.reader import read
from recorder.formats.robomimic.writer import write

__all__ = ["read", "write"]
