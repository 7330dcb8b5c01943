name: auto # time the algorithms in search_space.algorithm
