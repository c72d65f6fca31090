"""Changes to PyTorch that make tests cheaper, and leave what they check alone. A failure's last retry has none."""
