"""Loaded by a gateway that a test starts. While a file exists, Redis has 10 s to answer."""

import os
from pathlib import Path

from gateway.state.redis.connection import LagTolerantTimeout

_FILE, _usual = Path(os.environ["TEST_PATIENT_WHILE"]), LagTolerantTimeout.__init__
LagTolerantTimeout.__init__ = lambda self, seconds: _usual(self, 10 if _FILE.exists() else seconds)
