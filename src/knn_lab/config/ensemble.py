"""The `ensemble.*` settings."""

from dataclasses import dataclass

from knn_lab.exceptions import UserError

MAX_MEMBER_COUNT = 32


@dataclass
class EnsembleSettings:
    """How many candidates the shipped model combines."""

    max_members: int = 1

    def check(self) -> None:
        """Raise `UserError` for an invalid member count."""
        if not 1 <= self.max_members <= MAX_MEMBER_COUNT:
            raise UserError(
                f"ensemble.max_members must be from 1 to {MAX_MEMBER_COUNT}, "
                f"not {self.max_members}."
            )
