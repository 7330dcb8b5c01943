name: roc_auc
