"""A record indexed for queries, and the replay of its history."""
