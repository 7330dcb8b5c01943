_target_: optuna.pruners.MedianPruner # any other key is an argument of the class
