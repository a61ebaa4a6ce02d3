"""A proxy in front of model providers that paces, retries, filters and prices every call."""

__version__ = "0.1.0"
