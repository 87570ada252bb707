"""A lock between threads that Ctrl-C cannot leave held."""

import _thread


class Lock(_thread.RLock):  # type: ignore[misc]
    """Reentrant, so that a signal handler can tell that it has broken into the lock's holder.

    Python 3.14 can raise KeyboardInterrupt between a built-in `__enter__` and the block, and then
    never calls `__exit__`. It does not after one in Python. `__exit__` must stay built in, since
    Ctrl-C can come at the start of any Python function.
    """

    def __enter__(self) -> bool:  # type: ignore[override]
        was_mine = self.is_mine()
        try:
            return self.acquire()
        except BaseException:
            if self.is_mine() and not was_mine:
                self.release()
            raise

    is_mine = _thread.RLock._is_owned  # type: ignore[attr-defined]
