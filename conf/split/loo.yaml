# Tune by leave-one-out, from one search a trial.
name: loo
