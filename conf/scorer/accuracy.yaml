name: accuracy
