# The plain cosine kNN probe that is used to evaluate embeddings: nothing is learned or rescaled.
defaults:
  - classic
  - _self_

metric: cosine
scaling: none
p: 2
