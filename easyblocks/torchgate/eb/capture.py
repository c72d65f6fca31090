"""Stands in for the runner in an easyconfig's test command, and writes down what the shell made of that command."""

import json
import os
import resource
import sys

if __name__ == "__main__":
    seen = {
        "python": sys.executable,
        "argv": sys.argv[2:],
        "cwd": os.getcwd(),
        "environ": dict(os.environ),
        "stack": resource.getrlimit(resource.RLIMIT_STACK)[0],
    }
    with open(sys.argv[1], "w") as file:
        json.dump(seen, file)
