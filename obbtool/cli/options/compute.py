"""The options that say where the work is done."""

import gc
import os
from functools import partial
from typing import TYPE_CHECKING, Annotated

import click

from obbtool.backends import BACKENDS, Backend, chosen_threads, get_backend
from obbtool.cli.options.bundles import Bundle, Flag

if TYPE_CHECKING:
    from obbtool.workflows.cluster.tasks import Scheduler


class Compute(Bundle, frozen=True):
    section = "Computing"

    backend: Annotated[
        str | None,
        Flag(
            metavar="NAME",
            shell_complete=lambda ctx, param, start: [b for b in BACKENDS if b.startswith(start)],
            help=f"Where to compute: {', '.join(BACKENDS)}.  [default: $OBBTOOL_BACKEND, or cpu]",
        ),
    ]
    threads: Annotated[
        int | None,
        Flag(
            type=click.IntRange(min=1),
            metavar="N",
            help="Threads to use.  [default: $OBBTOOL_THREADS, or all cores]",
        ),
    ]

    def here(self) -> Backend:
        token = chosen_threads.set(self.threads)
        click.get_current_context().call_on_close(partial(chosen_threads.reset, token))
        backend = get_backend(self.backend)
        if backend.uses_tensors:
            gc.enable()  # `main` turned it off, but torch and Triton do make cycles.
        return backend

    def on_cluster(self, address: str) -> "Scheduler":
        import logging

        from obbtool.workflows.cluster.tasks import Scheduler

        gc.enable()  # So does Dask.
        logging.disable(logging.ERROR)  # Dask logs a traceback for each failure that it raises.
        click.get_current_context().call_on_close(partial(logging.disable, logging.NOTSET))
        backend = self.backend or os.environ.get("OBBTOOL_BACKEND")
        return Scheduler(address, backend, self.threads or 1)


SCHEDULER = Flag(
    section=Compute.section,
    metavar="ADDRESS",
    help="Run on a Dask cluster, with each file as a shard of whole images; local starts one here.",
)
