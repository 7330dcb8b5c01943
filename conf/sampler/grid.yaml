_target_: optuna.samplers.GridSampler # every point of search_space, in order
