# What `dvc exp run -S key=value` sets, as if typed after the command. null leaves a key to conf/.
seed: null
model: null
metric: null
algorithm: null
scorer: null
search_space: null
split: null
study:
  n_trials: null
  timeout: null
