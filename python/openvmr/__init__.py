"""Find the moment that a sentence describes in a video, or learn that it is not there."""

import lazy_loader

# Each name in __init__.pyi loads when it is first used, so that `openvmr --help` does not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
