# Also repeat the whole tuning inside outer folds, to estimate the procedure itself.
name: nested
outer_folds: 5
