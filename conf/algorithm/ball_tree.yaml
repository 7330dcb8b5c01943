name: ball_tree
