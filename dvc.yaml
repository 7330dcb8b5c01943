# Settings live in conf/. params.yaml holds only the overrides of `dvc exp run -S`.
# report=true is fixed because the report is one of the outputs below.
vars:
  - knn_lab: python -m knn_lab --params params.yaml report=true

stages:
  # Cheap, and run after any such edit. An experiment reruns only if its own settings differ.
  compose:
    cmd:
      - python -c "import os; os.makedirs('experiments/boston', exist_ok=True)"
      - python -c "import os; os.makedirs('experiments/iris', exist_ok=True)"
      - ${knn_lab} experiment=boston --cfg job > experiments/boston/settings.yaml
      - ${knn_lab} experiment=iris --cfg job > experiments/iris/settings.yaml
    deps:
      - conf
      - src/knn_lab/config
    params:
      - params.yaml:
    outs:
      - experiments/boston/settings.yaml:
          cache: false
      - experiments/iris/settings.yaml:
          cache: false

  tune:
    foreach:
      boston:
        table: src/knn_lab/tables/boston.csv
      iris: # scikit-learn ships this table
        table: constraints.txt
    do:
      cmd: ${knn_lab} experiment=${key} output_dir=experiments/${key}
      deps:
        - experiments/${key}/settings.yaml
        - ${item.table}
        - src/knn_lab/aggregation
        - src/knn_lab/config
        - src/knn_lab/data
        - src/knn_lab/evaluation
        - src/knn_lab/experiment
        - src/knn_lab/metric_learning
        - src/knn_lab/model
        - src/knn_lab/neighbors
        - src/knn_lab/preprocessing
        - src/knn_lab/reporting
        - src/knn_lab/results
        - src/knn_lab/tracking
        - src/knn_lab/tuning
        - src/knn_lab/utils
      outs: # every file of the result, so that a checkout restores one complete run
        - experiments/${key}/candidates.csv
        - experiments/${key}/config.yaml
        - experiments/${key}/curve.csv
        - experiments/${key}/manifest.json
        - experiments/${key}/model
        - experiments/${key}/plots
        - experiments/${key}/report.html
        - experiments/${key}/run.json
        - experiments/${key}/speed.json
        - experiments/${key}/test_predictions.csv
      metrics:
        - experiments/${key}/metrics.json:
            cache: false

# For `dvc params diff` and `dvc exp show`.
params:
  - conf/config.yaml
  - conf/study/default.yaml
  - conf/search_space/classic.yaml
  - conf/search_space/default.yaml
  - conf/experiment/boston.yaml
  - conf/experiment/iris.yaml

plots:
  - experiments/boston/curve.csv: &score_by_k
      title: CV score against k, a dot for each weighting
      template: scatter
      x: n_neighbors
      y: score
  - experiments/iris/curve.csv: *score_by_k
  - experiments/boston/test_predictions.csv:
      template: scatter
      x: y_true
      y: y_pred
  - experiments/iris/test_predictions.csv:
      template: confusion
      x: y_true
      y: y_pred
