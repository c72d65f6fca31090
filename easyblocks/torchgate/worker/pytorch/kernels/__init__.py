"""The kernel check. It runs operators, records their ATen calls, and computes each call in several ways.

Inputs are made and results are compared with NumPy, so that a faulty kernel can neither hide a fault nor invent one.
"""
