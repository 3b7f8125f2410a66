"""Pictures of a plan and of its run."""
