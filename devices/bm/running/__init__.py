"""Running a compiled segment: on Sophgo's runtime in a worker process, or emulated on the host."""
