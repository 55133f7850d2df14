"""Private to the simulator. One module for each of kube-scheduler's filter plugins."""
