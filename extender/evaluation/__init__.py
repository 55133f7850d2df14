"""Our own rules for one pod, put to the kernels. The verbs and the simulator share it."""
