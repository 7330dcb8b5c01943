name: balanced_accuracy
