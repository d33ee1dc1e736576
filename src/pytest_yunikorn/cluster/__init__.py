"""Clusters that run a real YuniKorn, and the clients of the Kubernetes API and the scheduler's REST API."""
