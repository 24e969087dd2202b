"""Faults of the place where work runs, and not of the work."""


class DeviceError(RuntimeError):
    """JAX cannot start on the devices that it was told to use."""


class ClusterError(RuntimeError):
    """The cluster cannot do the work, whatever the task."""
