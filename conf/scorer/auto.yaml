name: auto # r2 for regression, balanced_accuracy for classification
