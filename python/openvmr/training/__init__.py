"""The training loop, its runs and their resumption. Nothing here knows a task."""
