"""Pure functions that say what YuniKorn's and Kubernetes' documented rules allow in a given state."""
