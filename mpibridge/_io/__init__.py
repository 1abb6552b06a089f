"""Files in ordinary formats, of which each rank reads and writes its own part."""
