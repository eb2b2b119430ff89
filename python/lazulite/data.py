"""Data sets and loaders."""

from lazulite._core.data import *
