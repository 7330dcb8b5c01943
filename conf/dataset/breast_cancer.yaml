builtin: breast_cancer
