"""Small projects made from seeds, on which torchgate is compared with the plain runners. See ``make generated``."""
