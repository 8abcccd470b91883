"""Worker processes that leave Ctrl-C to their parent, and die with it."""

from __future__ import annotations

import os
import pickle
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Generic, TypeVar

from pbstream.core.errors import Error, worker_note

POLL_SECONDS = 0.05


class DiedError(Error):
    """A worker process ended in the middle of a call."""


class Process:
    """Runs one call at a time.

    loky starts it without running the main script again. loky's pool is not used, as that replaces
    a worker that has grown by 300 MB, which is what loading a model does.
    """

    def __init__(self) -> None:
        from loky.backend import get_context

        context = get_context("loky")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, os.getpid()))
        with theirs, _interrupts_held():
            self._process.start()
        self._is_busy = self._is_stopped = self.is_dead = False
        self._lock = threading.Lock()

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Return or raise as the function does there, or else raise `DiedError`."""
        with self._lock:
            if self._is_stopped:
                raise Error("the job was stopped")
            self._is_busy = True
        try:
            self._pipe.send((function, arguments))
            # The pipe alone would not tell, as a child of the worker may be holding it open.
            while not self._pipe.poll(POLL_SECONDS):
                if not self._process.is_alive():
                    raise EOFError
            reply = self._pipe.recv_bytes()
        except (EOFError, OSError):
            self.is_dead = True
            self._process.join()
            raise DiedError(_exit_message(self._process.exitcode)) from None
        finally:
            self._is_busy = False
        result, failure = pickle.loads(reply)
        if failure:
            error, note = unpack_error(failure)
            error.add_note(note)
            raise error
        return result

    def stop(self) -> None:
        """Kill it if it is at work. An idle one ends by itself, and flushes its files."""
        with self._lock, suppress(OSError):
            was_stopped, self._is_stopped = self._is_stopped, True
            if was_stopped or self.is_dead:
                return
            if self._is_busy:
                self.kill()
            else:
                self._pipe.send(None)

    def close(self) -> None:
        """Wait for its end. No call may be under way."""
        self.stop()
        self._process.join()
        self._pipe.close()

    def kill(self) -> None:
        with suppress(OSError):
            if self._process.is_alive():
                os.kill(self._process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))


P = TypeVar("P", bound=Process)


class Processes(Generic[P]):
    """A process for each thread that asks, so that it is known what a dead one was doing."""

    def __init__(self, start: Callable[[], P]) -> None:
        self._start = start
        self._by_thread: dict[int, P] = {}
        self._lock = threading.Lock()
        self._is_stopped = False

    def own(self) -> P:
        with self._lock:
            if self._is_stopped:
                raise Error("the job was stopped")
            process = self._by_thread.get(threading.get_ident())
            if not process or process.is_dead:
                if process:
                    process.close()
                process = self._by_thread[threading.get_ident()] = self._start()
            return process

    def stop(self) -> None:
        with self._lock:
            self._is_stopped = True
        for process in self._by_thread.values():
            process.stop()

    def close(self) -> None:
        self.stop()
        try:
            for process in self._by_thread.values():
                process.close()
        except BaseException:  # Ctrl-C, while a thread of the user's keeps a worker from ending
            for process in self._by_thread.values():
                process.kill()
                process.close()
            raise


PackedError = tuple[str, bytes]


def pack_error(error: BaseException) -> PackedError:
    """Its `worker_note`, and the error itself if it pickles."""
    import cloudpickle

    packed = b""
    with suppress(Exception):
        packed = cloudpickle.dumps(error)
    return worker_note(error), packed


def unpack_error(packed: PackedError) -> tuple[BaseException, str]:
    note, pickled = packed
    error: BaseException = Error(note.splitlines()[-1])
    with suppress(Exception):
        error = pickle.loads(pickled)
    return error, note


def can_start_processes() -> bool:
    """A pool's or data loader's worker may not, and loky does not load once Python is ending."""
    import multiprocessing

    try:
        import loky  # noqa: F401
    except RuntimeError:
        return False
    return not multiprocessing.current_process().daemon


def _exit_message(exit_code: int | None) -> str:
    how = f"EXIT({exit_code})"
    with suppress(ValueError):
        how = signal.Signals(-(exit_code or 0)).name
    causes = "it crashed, exited, or was killed, perhaps for lack of memory"
    return f"a worker died here ({how}): {causes}"


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """A new process inherits the mask, so Ctrl-C cannot catch it while it starts."""
    from multiprocessing import resource_tracker

    from loky.backend import resource_tracker as loky_tracker

    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    for tracker in resource_tracker, loky_tracker:
        tracker.ensure_running()  # it would clear the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _serve(pipe: Any, parent: int) -> None:
    import multiprocessing

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    multiprocessing.set_start_method(None, force=True)  # not loky's, for the user's own processes
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    with suppress(EOFError, ConnectionError):  # the parent is gone
        while request := pipe.recv():
            try:
                reply = pickle.dumps((request[0](*request[1]), None))
            except SystemExit as leaving:  # at once, whatever threads the user's code has
                os._exit(leaving.code if isinstance(leaving.code, int) else 1)
            except Exception as error:
                reply = pickle.dumps((None, pack_error(error)))
            pipe.send_bytes(reply)
    # Ends the user's pools. Otherwise multiprocessing first waits for their processes, for ever.
    threading._shutdown()  # type: ignore[attr-defined]


def _die_with(parent: int) -> None:
    """An orphan must not go on writing into a folder that the next run has taken over."""
    while os.getppid() == parent:
        time.sleep(POLL_SECONDS)
    os._exit(1)
