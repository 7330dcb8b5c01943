name: auto # search the metrics in search_space.metric
