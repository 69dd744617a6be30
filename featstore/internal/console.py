"""What both commands show: messages and progress on stderr, tables, and errors without a traceback.

The Python calls are quiet but for warnings. They show progress once their logger is set to INFO.
"""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from featstore.errors import FeatstoreError, UsageError
from featstore.internal.memory import collect_seldom

if TYPE_CHECKING:
    from typer import Typer

_LINE_EVERY = 10  # seconds between progress lines where stderr is no terminal


class _Stderr(logging.Handler):
    """Looks up stderr for each message, so that messages appear above a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


def command_line(summary: str) -> "Typer":
    from typer import Typer

    plain: dict[str, Any] = {"add_completion": False, "pretty_exceptions_enable": False, "rich_markup_mode": None}
    return Typer(help=summary, no_args_is_help=True, **plain)


def run(app: Callable[[], object]) -> None:
    """Run a command. Exit 1 if it failed and 2 on wrong usage."""
    for name in ("featstore", "train"):
        logging.getLogger(name).setLevel(logging.INFO)
        logging.getLogger(name).handlers = [_Stderr()]
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    collect_seldom()
    try:
        app()
    except (FeatstoreError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)


def table(rows: Iterable[Sequence[object]]) -> str:
    """Aligned columns; the first row is the header. Columns of numbers are set to the right."""
    cells = [[f"{cell:,}" if type(cell) is int else str(cell) for cell in row] for row in rows]
    columns = []
    for column in zip(*cells, strict=True):
        numeric = all(cell.strip("-+,.%0123456789ex") == "" for cell in column[1:])
        width = max(map(len, column))
        columns.append([cell.rjust(width) if numeric else cell.ljust(width) for cell in column])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


@contextmanager
def progress(log: logging.Logger, title: str, total: float) -> Iterator[Callable[[float, str], None]]:
    """Yields ``update(done, note)``, which shows progress and the time left."""
    started = shown = time.monotonic()

    def line(done: float, note: str) -> None:
        nonlocal shown
        now = time.monotonic()
        if done and now - shown >= _LINE_EVERY:
            shown, left = now, timedelta(seconds=round((now - started) * max(total / done - 1, 0)))
            log.info("%s: %.0f%%, %s, up to %s left", title, 100 * done / total, note, left)

    if not (log.isEnabledFor(logging.INFO) and sys.stderr.isatty()):
        yield line
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task(title, total=total)
        yield lambda done, note: bar.update(task, completed=done, description=f"{title}: {note}")
