"""The style, layout and SVG output of one plot.

Text stays text in the SVG, so that the reader's fonts can draw any script.
"""

import io
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from rich.cells import cell_len, set_cell_size

from knn_lab.results.formatting import remove_control_characters

type Style = dict[str, Any]  # matplotlib keyword arguments

# Okabe and Ito's color-blind safe palette. Its yellow, too faint on white, is darkened.
COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#7A7000")
BLUE, TEXT_COLOR, GRAY = COLORS[0], "#1C2430", "#9AA3AD"
MARKERS = "os^Dv"
LINE_STYLES = ("-", "--", "-.", ":")
REFERENCE_STYLE: Style = {"color": TEXT_COLOR, "linewidth": 0.8, "linestyle": "--"}
MAX_POINTS = 800

WIDTH = 4.6  # inches; text is legible when this fills a phone's screen
CHARACTERS_PER_INCH = 11
LABEL_HEIGHT = 0.95  # inches for the title, the ticks and the x label
LEGEND_ROW_HEIGHT = 0.18
RC_PARAMS = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9.5,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "text.color": TEXT_COLOR,
    "axes.edgecolor": GRAY,
    "axes.labelcolor": TEXT_COLOR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.titley": 1.0,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 7),
    "xtick.color": GRAY,
    "ytick.color": GRAY,
    "xtick.labelcolor": TEXT_COLOR,
    "ytick.labelcolor": TEXT_COLOR,
    "grid.color": "#E8EBEE",
    "lines.linewidth": 1.6,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "legend.handlelength": 1.5,
    "legend.handletextpad": 0.4,
    "legend.columnspacing": 0.9,
    "legend.labelspacing": 0.35,
    "figure.constrained_layout.w_pad": 0.08,
}


@dataclass(frozen=True)
class Plot:
    name: str  # the stem of its file under plots/
    title: str
    caption: str
    svg: str
    width: float


@contextmanager
def use_report_style() -> Iterator[None]:
    """Replace the user's rcParams with the report's, inside the block."""
    defaults = matplotlib.rcParamsDefault
    rc_params: Any = {key: defaults[key] for key in defaults if key != "backend"} | RC_PARAMS
    with matplotlib.rc_context(rc_params), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font", UserWarning)
        yield


class Chart:
    """One pair of axes between a title and a legend.

    `width` is the figure's and `height` about the axes', both in inches.
    """

    def __init__(
        self, name: str, title: str, *, width: float = WIDTH, height: float = 2.4, **axes: Any
    ) -> None:
        self._name, self._title, self._width, self._height = name, title, width, height
        self._max_characters = int(width * CHARACTERS_PER_INCH)
        self._legend_entries: list[tuple[Artist, str]] = []
        self.figure = Figure((width, height + LABEL_HEIGHT), dpi=72, layout="constrained")
        self.axes: Any = self.figure.add_subplot(**axes)
        self.axes.locator_params(nbins=6)

    def set_labels(self, x_label: str, y_label: str = "") -> None:
        self.axes.set_xlabel(truncate_text(x_label, self._max_characters * 3 // 4))
        self.axes.set_ylabel(truncate_text(y_label, int(self._height * CHARACTERS_PER_INCH) + 4))

    def set_row_names(self, names: Sequence[str]) -> None:
        """Label the y positions 0, 1, ... from the top."""
        self.axes.set_yticks(range(len(names)), make_distinct_labels(names, 23))
        self.axes.set_ylim(len(names) - 0.5, -0.5)
        self.axes.tick_params(axis="y", left=False)

    def add_line(self, x: Any, y: Any, label: str | None = None, **style: Any) -> None:
        [artist] = self.axes.plot(x, y, **style)
        if label is not None:
            self.add_legend_entry(artist, label)

    def add_legend_entry(self, artist: Artist, label: str) -> None:
        self._legend_entries.append((artist, label))

    def add_colorbar(self, colormap: ScalarMappable, label: str) -> None:
        label = truncate_text(label, self._max_characters * 3 // 4)
        colorbar = self.figure.colorbar(
            colormap, ax=self.axes, location="bottom", aspect=35, label=label
        )
        colorbar.ax.locator_params(nbins=4)
        self._add_height(0.6)

    def render(self, caption: str = "") -> Plot:
        if self._legend_entries:
            self._add_legend()
        title = truncate_text(self._title, self._max_characters - 4)
        self.figure.suptitle(title, x=0.01, ha="left", size=10, weight="bold")
        buffer = io.StringIO()
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        # The salt keeps the element IDs of the plots on one page distinct.
        with matplotlib.rc_context({"svg.hashsalt": self._name}):
            FigureCanvasSVG(self.figure).print_svg(buffer, metadata=metadata)
        svg = buffer.getvalue()
        svg = re.sub(r'<g id="\w+"', "<g", svg[svg.index("<svg") :])
        return Plot(self._name, self._title, caption, svg, self._width)

    def _add_legend(self) -> None:
        artists, labels = zip(*self._legend_entries, strict=True)
        handle_width = 4  # characters
        max_width = self._max_characters // (2 if len(labels) > 4 else 1) - handle_width
        truncated = make_distinct_labels(labels, max_width)
        column_count = self._max_characters // (max(map(cell_len, truncated)) + handle_width)
        self.figure.legend(artists, truncated, loc="outside lower center", ncols=column_count)
        self._add_height(LEGEND_ROW_HEIGHT * math.ceil(len(labels) / column_count))

    def _add_height(self, inches: float) -> None:
        self.figure.set_figheight(self.figure.get_figheight() + inches)


def truncate_text(text: str, max_width: int) -> str:
    """Shorten to `max_width` character cells in the middle, since long names differ at the end."""
    text = remove_control_characters(text)
    if cell_len(text) <= max_width:
        return text
    head = set_cell_size(text, max_width // 2).rstrip()
    return f"{head}…{set_cell_size(text[::-1], (max_width - 1) // 2)[::-1].lstrip()}"


def make_distinct_labels(names: Sequence[str], max_width: int) -> list[str]:
    """Truncate `names`, and number them if that made two equal."""
    labels = [truncate_text(name, max_width) for name in names]
    if len(set(labels)) == len(set(names)):
        return labels
    return [
        f"{truncate_text(name, max(2, max_width - 5))} ({number})"
        for number, name in enumerate(names, 1)
    ]


def sample_indices(row_count: int, max_count: int = MAX_POINTS) -> np.ndarray:
    """Return the indices of all rows, or of a seeded sample of `max_count`."""
    if row_count <= max_count:
        return np.arange(row_count)
    return np.random.default_rng(0).choice(row_count, max_count, replace=False)


def describe_sample(sample_size: int, row_count: int, partition: str) -> str:
    if sample_size >= row_count:
        return ""
    return f" A sample of {sample_size:,} of the {row_count:,} {partition} rows is shown."
