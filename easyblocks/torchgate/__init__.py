"""Decide, quickly and truthfully, whether a PyTorch installation is good.

The only public Python names are the three easyblocks in ``torchgate.eb``; see docs/reference.rst.
"""

__version__ = "0.3.0"
