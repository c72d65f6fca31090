"""What is particular to PyTorch, in the tested Python."""
