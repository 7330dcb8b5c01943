_target_: optuna.samplers.TPESampler # any other key is an argument of the class
