"""Attribution graphs: computing, pruning, saving and reading them."""
