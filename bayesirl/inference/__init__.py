"""Ways to a posterior: the Gaussian approximation, NUTS and a user's guide."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
