"""The text of `--help`, which fits one screen."""

import textwrap
from pathlib import Path

from knn_lab.config.composition.groups import ConfigGroups
from knn_lab.results.formatting import COMMAND

WIDTH = 80
LISTED_GROUPS = ("experiment", "model", "search_space", "split")

_TEXT = """\
Tune, track and ship a k-nearest-neighbors model. Also runs as `knn-lab`.

  {command} experiment=boston
  {command} dataset.path=churn.csv dataset.target=churned
  {command} experiment=iris metric=manhattan scorer=f1_macro
  {command} --multirun experiment=wine,digits seed=0,1
  {command} predict RESULT_DIR new.csv -o predictions.csv

{groups}
metric=        the distance: euclidean, manhattan, cosine, gower, ...
scorer=        r2, rmse, accuracy, roc_auc, ..., or my_module.my_function
Other keys     seed, n_jobs, output_dir, refit=all, dataset.drop, split.group,
               split.time, study.n_trials, study.timeout, tracking.uri

predict  add predictions to a table     --cfg job      show every setting
refit    fit a tuned model to new rows  --multirun     run each choice in a,b
compare  show results side by side      --config FILE  repeat a run
init     start a project with DVC       COMMAND --help
sync     upload a result to MLflow"""


def format_help(config_dir: Path | None = None) -> str:
    groups = ConfigGroups(config_dir)
    lines = [
        textwrap.fill(
            ", ".join(groups.list_options(group)),
            WIDTH,
            initial_indent=f"{group}=".ljust(15),
            subsequent_indent=" " * 15,
        )
        for group in LISTED_GROUPS
    ]
    return _TEXT.format(command=COMMAND, groups="\n".join(lines))
