"""The engines that run a transform: the native one, PencilFFTs, and those built on others."""
