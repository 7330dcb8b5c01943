enabled: true
uri: null # null: MLFLOW_TRACKING_URI, or else ./mlflow.db
experiment: null # null: MLflow's active experiment, or else the run's name
register: null # the model's name in MLflow's registry
log_data: false # true: a remote store also receives the model, the report and row-level files
tags: {} # such as tracking.tags.team=pricing
