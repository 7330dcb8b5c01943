# Tune by cross-validation, then test once on rows held out.
name: holdout
test_size: 0.2
folds: 5
repeats: null # null: more on smaller tables
