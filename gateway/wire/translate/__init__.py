"""What translation needs in every format. Each format's own reader and writer are in its package."""
