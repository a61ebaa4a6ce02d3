"""An HTTP/1.1 client on httptools. General clients cost several times the CPU, which every call would pay."""
