# A first look at a table.
n_trials: 6
index_trials: 3
