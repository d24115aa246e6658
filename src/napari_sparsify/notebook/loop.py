"""The kernel's event loop as the one that looks in on tasks."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any


class KernelLoop:
    """Outside a kernel there may be no loop, and tasks then move on when they are asked."""

    def __init__(self) -> None:
        self._loop, self._thread = None, threading.get_ident()
        with suppress(RuntimeError):
            self._loop = asyncio.get_running_loop()

    def every(self, seconds: float, act: Callable[[], None]) -> Callable[[], None]:
        async def repeat() -> None:
            while True:
                await asyncio.sleep(seconds)
                act()

        if self._loop is None:
            return lambda: None
        repeating = self._loop.create_task(repeat())

        def stop() -> None:
            repeating.cancel()

        return stop

    def turn(self) -> None:
        """A cell that waits keeps the loop to itself."""

    def handler(self, act: Callable[..., object]) -> Callable[..., None]:
        """`act` on this loop's thread: a kernel may hear from widgets on another."""

        def handle(*arguments: Any) -> None:
            if self._loop is None or threading.get_ident() == self._thread:
                act(*arguments)
            else:
                self._loop.call_soon_threadsafe(act, *arguments)

        return handle
