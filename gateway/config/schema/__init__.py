"""Every key that a policy may hold, and the values it takes. The descriptions are what an editor shows."""
