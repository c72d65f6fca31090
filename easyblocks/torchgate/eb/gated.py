"""What all of torchgate's easyblocks do, whether they are installed alone, as an extension or as a component."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, Callable

from torchgate.eb import internals, skip_patches
from torchgate.eb.output import errors_for_easybuild
from torchgate.eb.step import TestStep

skip_patches.serve_pull_requests()


class Gated:
    """A bundle gives a component only its steps from patch to install, so the component joins the bundle's others."""

    KIND: str
    _bundle: Any
    _tests: TestStep

    def _join(self: Any, is_component: bool) -> None:
        """For the end of __init__. Only a bundle gives an easyblock the log of another."""
        self._bundle = internals.bundle_being_made(is_component)
        self._parent = self._bundle or getattr(self, "master", self)
        self._tests = TestStep(self, self.KIND, self._parent)
        self._skip_patches = skip_patches.SkipPatches(self, self._tests)
        if self._bundle:
            self._wrap_bundle("run_all_steps", self._all_steps)
            self._wrap_bundle("fetch_step", self._fetch)
            self._wrap_bundle("check_checksums", self._checksum_issues)

    def _wrap_bundle(self: Any, method: str, wrapper: Callable[..., Any]) -> None:
        real = getattr(self._bundle, method)
        setattr(self._bundle, method, functools.update_wrapper(functools.partial(wrapper, real), real))

    def run_all_steps(self, *args: Any, **kwargs: Any) -> Any:
        return self._all_steps(super().run_all_steps, *args, **kwargs)  # type: ignore[misc]

    def _all_steps(self: Any, real: Any, *args: Any, **kwargs: Any) -> Any:
        with self._installing():
            finished = real(*args, **kwargs)
        if self._parent.cfg["stop"] and self.builddir:
            self._tests.keep(self.builddir)
        return finished

    @contextlib.contextmanager
    def _installing(self) -> Iterator[None]:
        yield

    def run_step(self: Any, step: str, step_methods: Any) -> Any:
        if self._bundle and step == "test":  # a bundle leaves out the part that knows --ignore-test-failure
            step_methods = [lambda block: block._test_step]
        return super().run_step(step, step_methods)  # type: ignore[misc]

    def fetch_step(self, skip_checksums: bool = False) -> None:
        self._fetch(super().fetch_step, skip_checksums)  # type: ignore[misc]

    def _fetch(self: Any, real: Any, skip_checksums: bool = False) -> None:
        real(skip_checksums=skip_checksums)
        with errors_for_easybuild():
            self._tests.read()
        self._skip_patches.fetch(skip_checksums)

    def check_checksums(self) -> list[str]:
        return self._checksum_issues(super().check_checksums)  # type: ignore[misc]

    def _checksum_issues(self: Any, real: Any) -> list[str]:
        return [*real(), *self._skip_patches.checksum_issues()]
