"""How the new model learns: the second opinion, the texts and their labels, and the training."""
