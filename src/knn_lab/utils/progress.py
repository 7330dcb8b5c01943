"""The callback interface for a run's progress."""


class Progress:
    """Ignores every event. The terminal's subclass displays them."""

    def start_phase(self, text: str) -> None:
        """A phase has started, such as "Searching"."""

    def show_notice(self, text: str) -> None:
        """The user should read `text` now, such as that the run waits for a lock."""

    def update_trials(self, done: int, total: int, best_score: float | None) -> None:
        """`done` of at most `total` trials have finished. `best_score` has its natural sign."""
