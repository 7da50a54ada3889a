"""The release number, alone so that reading it imports nothing."""

VERSION = "0.2.0"
