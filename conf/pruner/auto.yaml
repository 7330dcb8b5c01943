# The median pruner, from the ninth trial on and after the initial trials. See docs/study.md.
