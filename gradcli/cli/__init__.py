"""The terminal: words in, results and messages out."""
