"""Decide, quickly and truthfully, whether a PyTorch installation is good.

The only public Python name is ``torchgate.eb.easyblock.EB_PyTorch``; see docs/reference.rst.
"""

__version__ = "0.1.0"
