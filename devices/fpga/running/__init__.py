"""Running a program through a driver, and the simulator that stands in for a board."""
