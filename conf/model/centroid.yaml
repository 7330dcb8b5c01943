name: centroid
