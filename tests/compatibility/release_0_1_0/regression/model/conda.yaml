channels:
- conda-forge
dependencies:
- python=3.15.1
- pip
- pip:
  - knn-lab==0.1.0
  - mlflow==3.19.0
name: knn-lab
