"""The engine behind the claims, for notebooks and scripts as well.

Its names, in `__init__.pyi`, load on first use, so that collecting tests or
reading a report never imports torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
