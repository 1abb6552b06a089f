"""The engines that run a transform: the native one, PencilFFTs, and wrappers of both."""
