"""Reaching a scheduler, or starting one."""

import asyncio
import logging
import os
import signal
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import resource_tracker
from typing import Any

from obbtool.core import progress
from obbtool.core.errors import ObbError, option, quoted
from obbtool.workflows.cluster.tasks import Cluster

LOCAL = "local"
_CONNECT_SECONDS, _CLOSE_SECONDS = 10, 0.3
_EMBEDDED = {
    "host": "127.0.0.1",
    # Even without a dashboard there is a web server, which would take a fixed port.
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
    "threads_per_worker": 1,
    "silence_logs": logging.CRITICAL,
}


@contextmanager
def connected(address: str) -> Iterator[Cluster]:
    """Connect to a scheduler or, for LOCAL, start one in this process with a worker per core."""
    try:
        from distributed import Client
        from distributed.comm import CommClosedError
    except ModuleNotFoundError:
        raise ObbError(
            f"{option('scheduler')} needs Dask. Install it with `pip install '.[cluster]'` in "
            "obbtool's source."
        ) from None
    with ExitStack() as stack:
        scheduler = stack.enter_context(_embedded()) if address == LOCAL else address
        try:
            client = Client(scheduler, timeout=_CONNECT_SECONDS)
            stack.callback(_close, client)
            with progress.stage("Waiting for a worker"):
                client.wait_for_workers(1)
        except (OSError, ValueError):
            raise ObbError(
                f"no Dask scheduler answers at {quoted(address)}. Give its address, as in "
                f"tcp://HOST:8786, or {LOCAL}."
            ) from None
        try:
            yield Cluster(client)
        except (CancelledError, CommClosedError, ConnectionError, TimeoutError):
            raise ObbError(
                f"the scheduler at {address} was lost. Start it, and run this again."
            ) from None


@contextmanager
def _embedded() -> Iterator[Any]:
    from dask.system import CPU_COUNT
    from distributed import LocalCluster, Nanny

    class ImpatientNanny(Nanny):  # type: ignore[misc]
        """Closes quickly. Dask would give a busy worker four seconds to finish cancelled work."""

        async def kill(self, timeout: float = 0, **options: Any) -> None:
            worker = self.process
            try:
                await super().kill(_CLOSE_SECONDS, **options)
            except TimeoutError:  # It has been killed, but a busy machine is slow to clear it away.
                with suppress(TimeoutError):
                    await asyncio.wait_for(worker.stopped.wait(), _CONNECT_SECONDS)

    with ExitStack() as stack:
        with _sigint_blocked():
            cluster = LocalCluster(n_workers=0, worker_class=ImpatientNanny, **_EMBEDDED)
            stack.callback(_close, cluster)
        cluster.scale(CPU_COUNT)
        yield cluster


def _close(client_or_cluster: Any) -> None:
    """By now the work has its result or its own error, which a slow goodbye must not replace."""
    with suppress(OSError):
        client_or_cluster.close()


@contextmanager
def _sigint_blocked() -> Iterator[None]:
    """Block SIGINT. Threads and processes started meanwhile inherit that, so print no traceback."""
    if os.name != "posix":
        yield
        return
    resource_tracker.ensure_running()  # If it started later, it would unblock SIGINT.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
