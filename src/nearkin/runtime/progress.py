"""A progress bar on standard error."""

from collections.abc import Callable
from functools import partial


class ProgressBar:
    """Shows the progress of the current step. Unless `enabled` is true, it does nothing and does not import Rich."""

    def __init__(self, *, enabled: bool) -> None:
        self._display = None
        if enabled:
            from rich import console, progress

            self._display = progress.Progress(
                "{task.description}",
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.TimeElapsedColumn(),
                console=console.Console(stderr=True),
                transient=True,
                redirect_stdout=False,
            )
            self._display.start()

    def start_progress(self, name: str, total: float | None) -> Callable[[float], None]:
        """Replace the current step with the step `name`. Return a function that advances it by a part of `total`."""
        if self._display is None:
            return lambda _: None
        for earlier_task_id in self._display.task_ids:
            self._display.update(earlier_task_id, visible=False)
        task_id = self._display.add_task(name, total=total)
        return partial(self._display.advance, task_id)

    def close(self) -> None:
        """Erase the bar."""
        if self._display is not None:
            self._display.stop()
