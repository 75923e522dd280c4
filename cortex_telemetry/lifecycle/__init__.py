"""Exit, SIGTERM, child processes, background threads and users' observers."""
