"""The code that runs inside the tested Python.

It may import only the standard library, torch and the test frameworks. boot.py loads it under a private package
name, so imports within it are relative.
"""
