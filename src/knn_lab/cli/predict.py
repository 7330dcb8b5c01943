"""The `predict` command."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from knn_lab.config.dataset import DatasetSettings
from knn_lab.exceptions import UserError
from knn_lab.results.formatting import COMMAND, remove_control_characters
lazy from knn_lab.data.io.compression import DECOMPRESSORS
lazy from knn_lab.model.batch_prediction import predict_file
lazy from knn_lab.model.prediction_writer import is_prediction_file
lazy from knn_lab.model.serialization import read_model

READ_OPTIONS = {
    "encoding": "such as utf-8, cp1252 or gbk",
    "sep": "one character, or tab",
    "sheet": "a workbook's sheet, by name or number",
    "header": "the header's row number, or none",
    "decimal": "the decimal mark: . or ,",
    "date_order": "dmy or mdy",
}


def main(argv: Sequence[str]) -> None:
    arguments = _make_parser().parse_args(argv)
    source = arguments.file.expanduser()
    destination = _choose_destination(source, arguments.output, arguments.overwrite)
    read_options = {key: getattr(arguments, key) for key in READ_OPTIONS}
    notes = predict_file(
        read_model(arguments.result_dir.expanduser(), trust=arguments.trust),
        source,
        destination,
        DatasetSettings(missing=arguments.missing, **read_options),
        level=arguments.level,
        n_neighbors=arguments.neighbors,
        allow_scale_change=arguments.allow_scale_change,
    )
    print(*map(remove_control_characters, notes), sep="\n")


def _choose_destination(source: Path, output: Path | None, overwrite: bool) -> Path:
    """Return the output path. Without `overwrite`, only -o replaces earlier predictions."""
    stem = Path(source.stem).stem if source.suffix.lower() in DECOMPRESSORS else source.stem
    path = output.expanduser() if output else Path(f"{stem}_predictions.csv")
    # An empty file, as mktemp makes, holds nothing to lose.
    if overwrite or not path.is_file() or not path.stat().st_size:
        return path
    if output is None:
        raise UserError(f"{path} exists. Name the output with -o, or pass --overwrite.")
    if not is_prediction_file(path) and not (source.exists() and path.samefile(source)):
        raise UserError(
            f"{path} exists, and is not an earlier predictions file. Name another output with -o, "
            "or pass --overwrite."
        )
    return path


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"{COMMAND} predict",
        description="Predict each row of a table with a tuned model. The output has the input's "
        "columns, then the prediction, its uncertainty, and flags for doubtful rows.",
    )
    add = parser.add_argument
    add("result_dir", metavar="RESULT_DIR", type=Path, help="the directory that a run printed")
    add("file", metavar="FILE", type=Path, help="a table in any format that training reads")
    add("-o", "--output", type=Path, help=".csv, .tsv or .parquet (default: FILE_predictions.csv)")
    add("--overwrite", action="store_true", help="replace the output file, whatever it holds")
    add("--level", type=float, default=0.9, help="coverage of intervals or sets (default: 0.9)")
    add(
        "--neighbors",
        "--neighbours",
        metavar="K",
        nargs="?",
        type=_parse_count,
        default=0,
        help="list K training rows behind each prediction, with their weights (default: all)",
    )
    add("--allow-scale-change", action="store_true", help="continue if a column seems rescaled")
    add("--trust", action="store_true", help="import the Python functions that the model names")
    group = parser.add_argument_group("if the file is ambiguous")
    for key, description in READ_OPTIONS.items():
        group.add_argument(f"--{key.replace('_', '-')}", help=description)
    group.add_argument(
        "--missing",
        metavar="WORD",
        action="append",
        default=[],
        help="read this as a missing value; may be repeated",
    )
    return parser


def _parse_count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a number of neighbors, got {text!r}")
    return int(text)
