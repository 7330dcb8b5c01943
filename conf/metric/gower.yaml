name: gower
