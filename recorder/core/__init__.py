"""Values with no I/O: columns, codecs, buffers, episodes and the boundary contract."""
