"""Program text to a syntax tree."""
