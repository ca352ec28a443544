"""Information, search and stopping: the pure engine behind every session."""
