"""Internal. Answers what would follow from a drain, a lost zone or another policy."""
