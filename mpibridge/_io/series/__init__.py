"""Snapshots over time, which xarray and ParaView read too."""
