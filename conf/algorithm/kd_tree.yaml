name: kd_tree
