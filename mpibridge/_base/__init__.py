"""Settings, warnings, a rank's share of the cores, and the caches. It needs no other layer."""
