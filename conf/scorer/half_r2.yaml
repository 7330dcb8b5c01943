# 0.5 x R2: the worked example of a function f(y_true, y_pred) named by import path.
name: knn_lab.evaluation.scorers.half_r2
