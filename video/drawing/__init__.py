"""Drawing records onto frames."""
