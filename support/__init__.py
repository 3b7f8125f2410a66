"""What knows nothing of networks: errors, files that appear whole, and stored formats."""
