"""The labelling page: its pile, its file of labels, its routes and the work behind them."""
