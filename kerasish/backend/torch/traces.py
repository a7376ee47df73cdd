"""Recording a function as a graph."""
