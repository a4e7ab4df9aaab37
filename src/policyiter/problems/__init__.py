"""Built-in problems, defined through the public interface only.

They are listed in `__init__.pyi` and load on first use, so that work on finite MDPs
never imports JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
