name: manhattan
