"""A proxy in front of model providers that paces, retries, filters and prices every call."""

__version__ = "0.2.0.dev0"
