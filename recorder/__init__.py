"""Record episodes from an environment, keep them safely, and replay them as batches."""

import lazy_loader

# __init__.pyi has the public names. Each is imported on first use, so that commands start quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
