"""The typed feature values of some rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class ColumnBlocks:
    """Feature values, in the order of `Schema.columns`: scalars, then texts, then vectors.

    Parameters
    ----------
    scalars : ndarray of shape (n_rows, n_scalar_columns), dtype float64
        Numbers, booleans as 0 and 1, durations in seconds, dates as days since 1970 in the
        column's time zone, and categories as indices into `Column.categories` (-1 if unseen).
        NaN is missing.
    texts : tuple of ndarray of shape (n_rows,), dtype object
        One array of str per text column. The empty string is missing.
    vectors : tuple of ndarray of shape (n_rows, dimension), dtype float32
        One matrix per vector column. A row of NaN is missing.

    Examples
    --------
    >>> blocks = ColumnBlocks(np.eye(3), texts=(np.array(["red", "", "blue"], object),))
    >>> len(blocks[1:]), blocks[1:].texts[0].tolist()
    (2, ['', 'blue'])
    """

    scalars: np.ndarray
    texts: tuple[np.ndarray, ...] = ()
    vectors: tuple[np.ndarray, ...] = ()

    def __len__(self) -> int:
        return len(self.scalars)

    def __getitem__(self, rows: np.ndarray | Sequence[int] | slice) -> ColumnBlocks:
        return ColumnBlocks(
            self.scalars[rows],
            tuple(text[rows] for text in self.texts),
            tuple(matrix[rows] for matrix in self.vectors),
        )

    @classmethod
    def concatenate(cls, parts: Sequence[ColumnBlocks]) -> ColumnBlocks:
        """Stack the rows of blocks that have the same columns."""
        return cls(
            np.concatenate([part.scalars for part in parts]),
            tuple(map(np.concatenate, zip(*(part.texts for part in parts), strict=True))),
            tuple(map(np.concatenate, zip(*(part.vectors for part in parts), strict=True))),
        )

    def find_missing(self) -> np.ndarray:
        """Return the mask of missing values, of shape (n_rows, n_columns)."""
        return np.column_stack(
            [
                np.isnan(self.scalars),
                *(text == "" for text in self.texts),
                *(np.isnan(matrix[:, 0]) for matrix in self.vectors),
            ]
        )
