"""Internal. Answers "would this pod run there?" as kube-scheduler and then the extender would."""
