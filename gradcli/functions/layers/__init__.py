"""The layers of `torch.nn.functional`, with its arguments and meanings."""
