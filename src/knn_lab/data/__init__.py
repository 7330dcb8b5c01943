"""Reading, typing and validating tables.

`io` reads any source as a `Table` of raw cells, with one module per format. `parsing` converts
cells to values, with one module per column type. `validation` checks the values.

`load.load_dataset` infers a `Schema` from a training table and returns a `Dataset`.
`Schema.encode` reads new rows with the same parsers. Both produce `ColumnBlocks`.
"""
