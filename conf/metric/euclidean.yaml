name: euclidean
