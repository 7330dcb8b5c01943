# The initial trials, then TPE alternating with a mutation of a top trial. See docs/study.md.
