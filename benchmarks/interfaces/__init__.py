"""Every feature through every interface, timed in this checkout and in another."""
