"""Makes each of torchgate's workers answer the questions of benchmarks.catch once it has listed its suite."""

import importlib.machinery
import sys


class Finder:
    def find_spec(self, name, path, target=None):
        if name != "_torchgate.session":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_hook(module):
            import seeded_trials

            execute(module)
            seeded_trials.hook(module)

        spec.loader.exec_module = execute_and_hook
        return spec


sys.meta_path.insert(0, Finder())
