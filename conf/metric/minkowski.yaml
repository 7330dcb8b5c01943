name: minkowski
