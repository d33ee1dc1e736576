"""Recording a run, waiting in it, and deciding when it has settled."""
