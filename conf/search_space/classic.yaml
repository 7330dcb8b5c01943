# Standardized kNN. A setting takes one value, a list, or {low: 1, high: 50, step: 1}.
n_neighbors: auto # grows with the table
weights: [uniform, distance]
p: [1, 1.5, 2, 2.5, 3, 4, 5]
algorithm: [brute, kd_tree, ball_tree]
leaf_size: [16, 30, 64, 128, 256]
