"""What was seen, as plain data. Only the fields that are declared here are read or kept."""
