"""The only code that imports EasyBuild."""
