"""Long calls into the library.

Python cannot heed Ctrl-C while it is in C, and it drops any exception that a callback raises. So such a call has a
thread of its own. The caller waits, takes what the callbacks hand over, and cancels the call if it stops waiting.
"""

import os
import queue
import threading
import weakref
from collections.abc import Callable, Generator
from ctypes import byref
from typing import Generic, TypeVar

from . import _c
from ._c import library

Item = TypeVar("Item")
Result = TypeVar("Result")

SECONDS_BETWEEN_LOOKS = 0.02


class Call(Generic[Item]):
    def __init__(self, cancel: threading.Event | None) -> None:
        self._cancel = cancel or threading.Event()
        self._handle = _c.Handle(library.quern_canceller_free, library.quern_canceller_new)
        self.canceller = self._handle._as_parameter_
        self._items: queue.SimpleQueue[Item | None] = queue.SimpleQueue()  # None is the last
        self._taken = threading.Semaphore(0)
        self._is_cancelled = False
        self._process = os.getpid()
        # Not the thread's own `join`, which could deadlock in a collection that interrupts the threading module.
        self._running = threading.Lock()

    def hand_over(self, item: Item) -> int:
        """For a callback. It returns when the caller asks for the next item, so an idle caller costs nothing."""
        self._items.put(item)
        self._taken.acquire()
        return int(self._is_cancelled)

    def cancel(self) -> None:
        self._is_cancelled = True
        library.quern_cancel(self._handle)

    def run(self, function: Callable[[], Result]) -> Generator[Item, None, Result]:
        # All three are emptied, so that neither the worker nor a cycle of references keeps a handle from being freed.
        pending = [function]
        results: list[Result] = []
        failures: list[BaseException] = []

        def work() -> None:
            try:
                results.append(pending.pop()())
            except BaseException as failure:
                failures.append(failure)
            self._items.put(None)
            self._running.release()

        self._running.acquire()
        worker = threading.Thread(target=work, daemon=True)
        # This also runs at exit, since Python would end a daemon in the middle of the library.
        end = weakref.finalize(worker, self._end, worker)
        try:
            self._heed()
            worker.start()
            while (item := self._next()) is not None:
                yield item
                self._heed()
                self._taken.release()
            if failures:
                raise failures.pop()
            return results.pop()
        finally:
            end()
            failures.clear()

    def _heed(self) -> None:
        if os.getpid() != self._process:
            raise _c.Error("the call began before this process was forked; load the model again here", "argument")
        if self._cancel.is_set():
            self.cancel()

    def _next(self) -> Item | None:
        while True:
            try:
                return self._items.get(timeout=SECONDS_BETWEEN_LOOKS)
            except queue.Empty:
                self._heed()

    def _end(self, worker: threading.Thread) -> None:
        self.cancel()
        self._taken.release()  # no callback follows a cancellation, so at most one is waiting
        if os.getpid() == self._process and worker.ident not in (None, threading.get_ident()):
            self._running.acquire()


def drain(items: Generator[Item, None, Result], take: Callable[[Item], object] = lambda _: None) -> Result:
    try:
        while True:
            take(next(items))
    except StopIteration as end:
        result: Result = end.value
        return result
    finally:
        items.close()


def call_with_options(function: Callable[[object], int | None], cancel: threading.Event | None) -> None:
    """`function` gets a quern_call_options."""
    call: Call[None] = Call(cancel)
    options = _c.CallOptions(canceller=call.canceller)
    drain(call.run(lambda: _c.check(function(byref(options)))))
