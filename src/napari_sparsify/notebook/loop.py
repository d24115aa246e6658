"""The kernel's event loop as the `Loop` that polls tasks."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any


class KernelLoop:
    """The `Loop` that polls tasks on the asyncio loop that is running when it is made.

    Outside a kernel there may be none. A task then advances only when it is asked whether it is
    done.
    """

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread = threading.get_ident()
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
        """Do nothing: no events can be handled while a cell is waiting."""

    def handler(self, act: Callable[..., object]) -> Callable[..., None]:
        """Wrap `act` so that it runs on this loop's thread, whichever thread calls it.

        A kernel may receive the messages of widgets on another thread.
        """

        def handle(*arguments: Any) -> None:
            if self._loop is None or threading.get_ident() == self._thread:
                act(*arguments)
            else:
                self._loop.call_soon_threadsafe(act, *arguments)

        return handle
