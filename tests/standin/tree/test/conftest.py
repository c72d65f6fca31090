import sys

import pytest


class MainModule(pytest.Module):
    def _getobj(self):
        return sys.modules["__main__"]


def pytest_addoption(parser):
    parser.addoption("--use-main-module", action="store_true")


def pytest_configure(config):
    config.addinivalue_line("markers", "serial: must run alone")


def pytest_pycollect_makemodule(module_path, parent):
    return MainModule.from_parent(parent, path=module_path) if parent.config.option.use_main_module else None
