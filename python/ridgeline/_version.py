"""The one place that gives the version: CMake and the wheel read it here."""

__version__ = "0.1.0"
