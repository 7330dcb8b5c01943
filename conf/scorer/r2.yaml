name: r2
