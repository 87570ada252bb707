"""Mapping files into memory without keeping them open.

The `mmap` module holds a descriptor for each map, and a process may have only a few hundred.
"""

import ctypes
import mmap
import os
import weakref
from typing import Any

_SMALL_BYTES = 1 << 16
_FAILED = ctypes.c_void_p(-1).value

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64
_libc.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t


def map_descriptor(descriptor: int) -> Any:
    """A buffer of the file's bytes, which must not be written to. Slicing it gives bytes."""
    size = os.fstat(descriptor).st_size
    if size <= _SMALL_BYTES:
        return os.pread(descriptor, size, 0)
    address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
    if address == _FAILED:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    data = (ctypes.c_char * size).from_address(address)
    weakref.finalize(data, _libc.munmap, address, size).atexit = False
    return data
