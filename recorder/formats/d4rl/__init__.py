"""D4RL's flat arrays, in HDF5 or .npz, and d3rlpy's files."""

from recorder.formats.d4rl.reader import read
from recorder.formats.d4rl.writer import write

__all__ = ["read", "write"]
