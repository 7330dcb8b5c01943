# Your own table. docs/data.md lists the formats and all settings.
path: null
target: null
task: auto # or classification, regression
drop: []
keep: []
