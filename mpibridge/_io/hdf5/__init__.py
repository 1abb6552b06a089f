"""HDF5: checkpoints, and the datasets of other programs."""
