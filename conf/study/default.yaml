n_trials: null # null: the default count, or the whole space if it is smaller
timeout: null # seconds
prune: true
