"""Starting a worker job in a child process or a container."""
