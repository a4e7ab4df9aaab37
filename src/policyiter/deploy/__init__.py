"""Export of policies to C and ONNX, and conversion to and from python-control."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
