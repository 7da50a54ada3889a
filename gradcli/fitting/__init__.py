"""The methods of `minimize`, and what they share."""
